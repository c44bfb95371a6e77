import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

on_posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("impute absent.csv -o out.csv", "There is no file absent.csv"),
        ("impute data.csv -o ./data.csv", "would change data.csv"),
        ("impute data.csv -o out.json", "ends in .csv"),
        ("impute data.csv -o absent/out.csv", "Cannot write absent/out.csv"),
        ("impute data.csv -o out.csv --column height", "NAME=KIND"),
        ("impute data.csv -o out.csv --column hieght=number", "height"),
        ("impute data.csv -o out.csv --method magic", "unmask, score"),
        ("impute data.csv -o out.csv --delimiter ab", "one character"),
        ("impute data.csv -o out.csv --model model --effort 2", "would have no effect"),
        ("impute data.csv -o out.csv --model data.csv", "data.csv"),
        ("impute data.csv -o out.csv -m 5 --point", "cannot go with --point"),
        ("impute data.csv -o out.csv --report absent/r.json", "Cannot write absent/r.json"),
        ("synthesize data.csv -o out.csv --report r.pdf", "End the name with .html"),
        ("synthesize data.csv -o out.csv --report r.json --target hieght", "height"),
        ("synthesize data.csv -o out.csv --report r.json --formula hieght~sex", "Did you mean 'height'"),
        ("synthesize data.csv -o out.csv --formula height~sex", "Add --report"),
        ("fit data.csv -o absent/model", "Cannot write absent/model"),
        ("fit data.csv -o out.csv", "a name for a table"),
        ("sample absent -o out.csv", "absent"),
        ("sample model -o out.csv --given sex=X", "no level 'X'"),
        ("sample model -o out.csv --given sex=F --given sex=M", "twice"),
        ("synthesize data.csv -o out.csv --given sx=F", "no column 'sx'"),
        ("sample model -o data.csv --real data.csv", "would change data.csv"),
        ("synthesize data.csv -o out.csv -n 0", "-n"),
    ],
)
def test_a_mistake_is_found_before_training_and_leaves_nothing(
    missdiff, patients, saved, monkeypatch, arguments, message
):
    monkeypatch.setattr("missdiff.cli.console.Console.progress", lambda _, stage, *__: stages.add(stage))
    stages = set()
    shutil.copy(patients, "data.csv")
    shutil.copy(saved, "model")
    result = missdiff(*arguments.split(), "--quiet")
    assert result.status == 2
    assert message in result.err
    assert stages <= {"writing"}
    assert sorted(path.name for path in Path().iterdir()) == ["data.csv", "model"]
    assert Path("data.csv").read_bytes() == patients.read_bytes()


@on_posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_earlier_output_and_no_partial_file(tmp_path, patients, number):
    output = tmp_path / "out.csv"
    output.write_text("earlier")
    arguments = [sys.executable, "-m", "missdiff", "synthesize", patients, "-o", output, "-n", "100000000", "-q"]
    # A test run in the background would hand on its deafness to Ctrl-C.
    with subprocess.Popen(
        arguments, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while len(list(tmp_path.iterdir())) < 2 and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(number)
        assert (process.communicate()[1], process.returncode) == (b"", 128 + number)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.csv", "earlier")]


@on_posix
@pytest.mark.parametrize(
    "name", ["out.csv", "out.csv.gz", "out.parquet", "out.xlsx", "out.jsonl", "out.sqlite", "out.duckdb"]
)
def test_a_full_disk_leaves_no_partial_file(missdiff, saved, name):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000, limits[1]))
    try:
        result = missdiff("sample", saved, "-o", name, "-n", 2_000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.status == 2
    assert f"Cannot write {name}" in result.err
    assert not list(Path().iterdir())


@pytest.mark.parametrize("arguments", ["-o out.parquet", "-o out.csv -m 2"])
def test_a_damaged_row_is_not_replaced_by_an_imputed_one(missdiff, arguments):
    Path("data.csv").write_text("a,b,c\n" + "1,10,x\n2,20,y\n" * 600 + "7,x\n1,10,x\n")
    result = missdiff("impute", "data.csv", *arguments.split())
    assert (result.status, "row 1202 is short of cells" in result.err) == (2, True)


def test_an_argument_in_a_wrong_encoding_is_a_mistake(missdiff, saved):
    result = missdiff("sample", saved, "-o", "out.csv", "--given", "height=\udce9")
    assert (result.status, result.err[:7]) == (2, "Error: ")


@on_posix
def test_a_signal_that_a_library_swallows_still_ends_the_command():
    program = """
import contextlib, signal, time
from missdiff import cli
def run(_):
    with contextlib.suppress(BaseException):
        signal.raise_signal(signal.SIGTERM)
    time.sleep(20)
cli.run = run
cli.main()
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 128 + signal.SIGTERM
