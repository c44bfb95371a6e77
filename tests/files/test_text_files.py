import bz2
import gzip
import lzma
import zipfile

import pandas as pd
import pytest

from missdiff.errors import MissDiffError, MissDiffWarning
from missdiff.tables.files import Learned, open_output, open_table, read_table

ROWS = [("Köln", "1.5", "10"), ("São Paulo", "", "20"), ("Köln", "3.25", "30"), ("Zürich", "4", "40")]
HEADER = "town,dose,count\n"
BODY = "".join(",".join(row) + "\n" for row in ROWS)
CLEAN = HEADER + BODY
EXPECTED = {"town": ["Köln", "São Paulo", "Köln", "Zürich"], "dose": [1.5, None, 3.25, 4], "count": [10, 20, 30, 40]}

SPELLINGS = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "pipes": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "title": "Doses by town\n\n" + CLEAN,
    "padded title": "Doses by town,,\n,,\n" + CLEAN,
    "export details": "Exported,2024-01-31\nBy,someone\n\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "units": HEADER + ",mg,n\n" + BODY,
    "groups": "place,treatment,treatment\n" + CLEAN,
    "empty rows": CLEAN.replace("20\n", "20\n,,\n\n") + ",,\n,,\n",
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "comments": "# Doses, by town, in mg\n" + CLEAN,
    "header again": CLEAN.replace("20\n", "20\n" + HEADER),
    "total": CLEAN + "Total,8.75,100\n",
    "footnote": CLEAN + ",,\nSource: the registry,,\n",
}


def as_lists(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_reads_as_the_clean_file_and_is_written_back_as_typed(opened, written_back, spelling):
    source = opened(SPELLINGS[spelling])
    assert as_lists(source.sample) == EXPECTED
    assert written_back(source).read_bytes() == source.path.read_bytes()


@pytest.mark.parametrize(("spelling", "row"), [("title", 1), ("units", 2), ("total", 6), ("footnote", 7)])
def test_a_row_that_is_left_aside_is_named(opened, spelling, row):
    assert any(note.startswith("Left aside") and f"row {row}." in note for note in opened(SPELLINGS[spelling]).notes)


def test_fills_are_spelled_like_their_column(opened, written_back):
    source = opened('"name";"price";"n"\r\n"a";1.200,50 €;007\r\nNA;NA;8\r\n"c";3,00 €;9\r\n')
    filled = written_back(source, {"name": 'x;"y"', "price": 4000.5}).read_bytes().decode()
    assert filled == '"name";"price";"n"\r\n"a";1.200,50 €;007\r\n"x;""y""";4.000,50 €;8\r\n"c";3,00 €;9\r\n'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"a","b"\n1,2\n', '"a","b",new\n1,2,x\n'),
        ('"a","b"\n"r1",1,2\n"r2",3,4\n', ',a,b,new\n"r1",1,2,x\n"r2",3,4,x\n'),
        ("5,6\n7,8\n", "column_1,column_2,new\n5,6,x\n7,8,x\n"),
    ],
)
def test_an_added_column_gets_its_name_above_it(opened, tmp_path, text, expected):
    source = opened(text)
    with open_output(tmp_path / "out.csv", source.rows, source) as writer:
        [chunk] = source.chunks()
        writer.write(chunk.frame.assign(new="x"), chunk)
    assert (tmp_path / "out.csv").read_text() == expected


def test_the_output_extension_can_change_the_delimiter(opened, written_back):
    source = opened("a\tb\nx,y\t1\nz\t2\n", "table.tsv")
    assert written_back(source, name="out.csv").read_text() == 'a,b\n"x,y",1\nz,2\n'


@pytest.mark.parametrize(("suffix", "codec"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_compressed_files(opened, written_back, suffix, codec):
    source = opened(codec.compress(CLEAN.encode()), "table.csv" + suffix)
    assert as_lists(source.sample) == EXPECTED
    assert codec.decompress(written_back(source).read_bytes()).decode() == CLEAN


def test_zip_and_zstandard(opened, written_back):
    archive = written_back(opened(CLEAN), name="out.zip")
    assert zipfile.ZipFile(archive).read("out.csv").decode() == CLEAN
    assert as_lists(open_table(written_back(open_table(archive), name="out.csv.zst")).sample) == EXPECTED


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("1,2.5\n3,4.5\n5,6.5\n", ["column_1", "column_2"], 3),
        ("<0.5,2\n3,4\n5,6\n", ["column_1", "column_2"], 3),
        ("other,2\n3,4\nother,6\n1,1\n2,2\n3,3\n", ["column_1", "column_2"], 6),
        ("country,2019,2020\nA,1.5,2\nB,3,4\n", ["country", "2019", "2020"], 2),
        ("0,1,2\n1.5,2,7\n3,4,1\n", ["0", "1", "2"], 2),
        ("0,1\n1,1\n0,1\n1,0\n", ["column_1", "column_2"], 4),
        ("sex,smoker\nF,no\nM,yes\nF,yes\n", ["sex", "smoker"], 3),
        ("F,no\nM,yes\nF,yes\nM,no\n", ["column_1", "column_2"], 4),
        ("id,1,2\n7,2,2\n8,1,5\n", ["id", "1", "2"], 2),
        ("a,a,b\n1,2,3\n", ["a", "a_2", "b"], 1),
        ("name\nAda Lovelace\nAlan Turing\n", ["name"], 2),
        ('"x","y"\n"1",5,6\n"2",7,8\n', ["column_1", "x", "y"], 2),
        ("x,y\n5,6,\n7,8,\n", ["x", "y"], 2),
    ],
)
def test_headers(opened, text, names, rows):
    source = opened(text, columns={"column_1": "category"})
    assert (list(source.sample.columns), source.rows) == (names, rows)


def test_the_header_row_can_be_given(opened):
    assert list(opened("400,450\n1.5,2\n3,4\n", header_row=1).sample.columns) == ["400", "450"]
    assert opened("a,b\nc,d\n", header_row=0).rows == 2


def test_columns_aligned_with_spaces(opened):
    source = opened("  x    y   z\n  1  2.5   a\n 10    ?   b \n100  4.5   a\n", "table.txt")
    assert as_lists(source.sample) == {"x": [1, 10, 100], "y": [2.5, None, 4.5], "z": ["a", "b", "a"]}


@pytest.mark.parametrize("token", ["NA", "N/A", "NaN", "null", "?", "."])
def test_gaps_among_numbers(opened, token):
    source = opened(f"x,y\n1.5,a\n{token},b\n2,a\n")
    assert as_lists(source.sample)["x"] == [1.5, None, 2]
    assert f"Taken as gaps: {token!r} (1)." in source.notes


@pytest.mark.parametrize(
    ("other_gap", "options", "labels"),
    [
        ("NA", {}, [None, "None", None]),
        ("3", {}, [None, "None", None]),
        ("", {}, ["NA", "None", None]),
        ("", {"missing": ["NA"]}, [None, "None", None]),
        ("3", {"not_missing": ["NA"]}, ["NA", "None", None]),
        ("3", {"learned": {"y": Learned(True, frozenset({"NA"}))}}, ["NA", "None", None]),
    ],
)
def test_gaps_among_labels(opened, other_gap, options, labels):
    assert as_lists(opened(f"x,y\n1,NA\n{other_gap},None\n2,?\n", **options).sample)["y"] == labels


def test_a_code_for_a_gap_matches_however_it_is_spelled_and_can_be_kept_to_one_column(opened):
    text = "a;b\n-200;1,5\n3;-200,0\n"
    assert as_lists(opened(text, missing=["-200"]).sample) == {"a": [None, 3], "b": [1.5, None]}
    assert as_lists(opened(text, missing=["b=-200"]).sample) == {"a": [-200, 3], "b": [1.5, None]}
    assert "No cell is '-99', which was given as a gap." in opened(text, missing=["-99"]).notes


def test_what_r_writes_for_round_numbers_and_missing_truth_values(opened):
    source = opened("a,b\n1e+05,TRUE\n,NA\n7,FALSE\n")
    assert as_lists(source.sample) == {"a": [100_000, None, 7], "b": ["TRUE", None, "FALSE"]}


def test_integers_above_the_floats_stay_exact(opened):
    assert as_lists(opened("a,b\n9007199254740993,1\n,2\n").sample)["a"] == [9007199254740993, None]


def test_declared_kinds_and_a_saved_model_decide_between_codes_and_numbers(opened):
    text = "code,dose\n007,1.5\n010,2.5\n011,3.5\n012,<0.5\n"
    source = opened(text, columns={"code": "number", "dose": "category"})
    assert as_lists(source.sample) == {"code": [7, 10, 11, 12], "dose": ["1.5", "2.5", "3.5", "<0.5"]}
    one_row = opened("code,dose\n120,2\n", learned={"code": Learned(True), "dose": Learned(False)}).sample
    assert (one_row["code"][0], one_row["dose"].dtype) == ("120", "float64")


def test_an_empty_row_is_a_row_of_gaps_where_every_column_has_gaps(opened):
    assert as_lists(opened("a,b\n1,\n,\n,4\n5,6\n").sample) == {"a": [1, None, None, 5], "b": [None, None, 4, 6]}
    assert as_lists(opened('a\n1\n\n3\n""\n\n').sample) == {"a": [1, None, 3, None]}


def test_a_row_that_is_long_by_an_empty_cell_is_named(opened):
    notes = opened("n,name,note\n1,Ada,x\n2,Turing, Alan,\n3,Grace,y\n").notes
    assert "Too long, and read without the empty cells at the end: row 3." in notes


def test_a_short_row_gets_its_gap_where_the_cell_was_lost(opened):
    source = opened("a,b,c,d\n1,10,100,x\n2,20,200,y\n1,200,x\n2,10\n1,20,100,y\n")
    assert as_lists(source.sample.iloc[2:4]) == {"a": [1, 2], "b": [None, 10], "c": [200, None], "d": ["x", None]}
    assert "Short of cells, and read with gaps in their place: rows 4, 5." in source.notes


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "is empty"),
        ("a,b\n", "t.csv", "no rows below its header"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "t.csv", "row 3 has 3 cells, where the table has 2"),
        ("a,b,c\n1,10,x\n2,20,y\n7,x\n", "t.csv", "row 4 has 2 cells"),
        ("a b\n1 2\n3\n4 5\n6 7\n", "t.txt", "row 3 has 1 cells"),
        ('a,b\n1,"x\n2,y\n', "t.csv", "quote is not closed"),
        ("a,b\n1,2\n1," + "x" * 200_000 + "\n", "t.csv", "longer than 131,072 characters"),
        ("a;b\n1.200;x\n3.400;y\n", "t.csv", "'1.200' could stand before decimals or thousands"),
        ("a;b\n1,200;0,5\n950;1,5\n", "t.csv", "'1,200' could stand before decimals or thousands"),
        ("Weight, kg;Height, cm\n71,5;180,2\n60,1;170,3\n80,0;190,1\n", "t.csv", "splits evenly in two ways"),
        ("Ann Lee,unknown,1\nBo Ng,31,1\nDi Oz,45,2\nEd Wu,52,1\n", "t.csv", "row 1 could be the header or a row"),
        ("".join(f"Ann{n} Lee,K{n},{'MF'[n % 2]}\n" for n in range(12)), "t.csv", "--header-row 0 if the file has no"),
        ("x\n1,5\n2,5\n3\n4\n5\n", "t.csv", "row 2 has 2 cells"),
        (bytes(range(256)) * 8, "t.csv", "not a text file"),
        (gzip.compress(CLEAN.encode())[:-12], "t.csv.gz", "Cannot read"),
        (CLEAN, "t.json", "Cannot tell the format"),
        *[(CLEAN, name, "Cannot read") for name in ("t.parquet", "t.xlsx", "t.dta", "t.sav", "t.sas7bdat", "t.zip")],
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_safely_is_refused(opened, content, name, message):
    with pytest.raises(MissDiffError, match=message):
        opened(content, name)


def test_a_wrong_encoding_is_named(opened):
    with pytest.raises(MissDiffError, match="not utf-8 text throughout"):
        opened(CLEAN.encode("cp1252"), encoding="utf-8")
    with pytest.raises(MissDiffError, match="Unknown encoding 'klingon'"):
        opened(CLEAN, encoding="klingon")


def test_read_table_warns_about_what_it_took_as_a_gap(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,-9\n2,3.5\n")
    with pytest.warns(MissDiffWarning, match=r"Taken as gaps: '-9' \(1\)"):
        frame = read_table(tmp_path / "t.csv", missing=-9)
    pd.testing.assert_frame_equal(frame, pd.DataFrame({"a": [1, 2], "b": [None, 3.5]}))
