"""missdiff inside a program that has PyTorch settings, threads and workers of its own."""

import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from missdiff import MissDiff, MissDiffImputer, multiple_impute
from missdiff.host import isolated
from missdiff.nn import training


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    table = pd.DataFrame({"x": x, "y": x + rng.normal(size=200), "side": np.where(x > rng.normal(size=200), "a", "b")})
    return table.mask(rng.random(table.shape) < 0.2)


@contextmanager
def default(setter, value, usual):
    setter(value)
    try:
        yield
    finally:
        setter(usual)


HOSTS = {
    "float64": lambda: default(torch.set_default_dtype, torch.float64, torch.float32),
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "device context": lambda: torch.device("meta"),
    "default device": lambda: default(torch.set_default_device, "meta", None),
    "inference mode": torch.inference_mode,
}


def settings():
    made = torch.zeros(1)
    return made.dtype, made.device, torch.is_autocast_enabled("cpu"), torch.is_grad_enabled(), torch.get_num_threads()


def every_use(table, path, device):
    options = {"effort": 0.02, "random_state": 0, "device": device}
    results = []
    for method in ("unmask", "score"):
        fitted = MissDiff(method, rare=0, **options).fit(table)
        fitted.save(path)
        for model in (fitted, MissDiff.load(path, device)):
            results.append(model.sample(20, gaps=True, random_state=0))
            results += [model.impute(table[:20], point=point, random_state=0) for point in (False, True)]
    copies = multiple_impute(table, 2, **options)
    return [*results, *copies.shifted("side", 1.0, level="a"), MissDiffImputer(**options).fit_transform(table)]


@pytest.fixture(scope="module")
def usual_results(table, tmp_path_factory):
    return every_use(table, tmp_path_factory.mktemp("host") / "model", "cpu")


@pytest.mark.parametrize("host", HOSTS)
def test_the_host_s_settings_change_no_result_and_stay_as_they_were(host, table, usual_results, tmp_path):
    with HOSTS[host]():
        before = settings()
        results = every_use(table, tmp_path / "model", torch.device("cpu"))
        assert settings() == before
    for result, usual in zip(results, usual_results, strict=True):
        pd.testing.assert_frame_equal(result, usual, check_exact=True)


def test_the_dtype_is_restored_by_the_last_of_two_overlapping_calls():
    entered, may_leave = threading.Event(), threading.Event()

    @isolated()
    def wait():
        entered.set()
        may_leave.wait()

    with HOSTS["float64"]():
        first = threading.Thread(target=wait)
        first.start()
        entered.wait()
        with isolated():
            may_leave.set()
            first.join()
            assert torch.get_default_dtype() == torch.float32
        assert torch.get_default_dtype() == torch.float64


def test_running_out_of_memory_is_a_memory_error(table, monkeypatch):
    monkeypatch.setattr(training.Run, "_step", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(MemoryError, match="Out of memory"):
        MissDiff().fit(table)


FORKING_PROGRAM = """
import multiprocessing, signal, sys
import numpy as np, torch

def work():
    from missdiff import MissDiff
    signal.alarm(60)
    used = model or MissDiff.load(sys.argv[1])
    used.sample(5000, gaps=True)
    used.impute(np.full((5000, 3), np.nan, "float32"), point=True)
    torch.ones(10**6).share_memory_()  # as in sending a large model back

torch.set_num_threads(2)
torch.ones(10**6).exp()
model = None
for _ in range(2):
    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join()
    assert (worker.exitcode, torch.get_num_threads()) == (0, 2)
    from missdiff import MissDiff
    model = MissDiff.load(sys.argv[1])
"""


@pytest.mark.skipif(not sys.platform.startswith("linux"), reason="forks")
def test_a_forked_worker_does_not_hang():
    """The first worker imports missdiff itself, and the second inherits a model."""
    path = Path(__file__).with_name("format-1") / "numpy_array.missdiff"
    subprocess.run([sys.executable, "-c", FORKING_PROGRAM, path], check=True)
