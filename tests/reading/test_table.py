import numpy as np
import pandas as pd
import pyreadstat
import pytest

from simstudy.errors import InputError
from simstudy.reading.reshape import to_long
from simstudy.reading.table import read_table
from tests.support.designs import design_of

CLEAN = "id,âge,arm,score\n1,40.5,drug,1250.25\n2,,none,-3.5\n3,61,placébo,0.125\n"
EXPECTED = {
    "id": [1, 2, 3],
    "âge": [40.5, np.nan, 61],
    "arm": ["drug", "none", "placébo"],
    "score": [1250.25, -3.5, 0.125],
}


def saved(folder, content, name="data.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def assert_clean(frame):
    np.testing.assert_equal({name: frame[name].tolist() for name in frame}, EXPECTED)


@pytest.mark.parametrize("columns", [None, list(EXPECTED)])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",,", ",NA,").replace(",", "  "),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("cp1252"),
        "Trial results, final\n\nExported today,,,\n" + CLEAN,
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",,", ",NA,"),
        CLEAN.replace(",,", ",.,"),
        CLEAN.replace("1250.25", '"1,250.25"').replace("-", "\N{MINUS SIGN}"),
        CLEAN.replace("0.125", "1.25E-1").replace("\n3", "\nid,âge,arm,score\n3"),
        CLEAN + "\nSource: our own records\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, content, columns):
    assert_clean(read_table(saved(tmp_path, content), columns))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["€5", "±", "“x”", "µg"])
def test_symbols_never_pass_for_another_encoding(tmp_path, name, encoding):
    frame = read_table(saved(tmp_path, f"{name},x,g\n0,0.1,{name}\n1,0.9,a\n".encode(encoding)))
    assert frame.columns[0] == frame.g.iloc[0] == name


def test_columns_are_found_in_any_letter_case(tmp_path):
    content = CLEAN.replace("id,âge", "ID,A\N{COMBINING CIRCUMFLEX ACCENT}ge")
    assert_clean(read_table(saved(tmp_path, content), list(EXPECTED)))


WRITERS = {
    "parquet": lambda frame, path: frame.set_index("id").to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2),
    "sav": pyreadstat.write_sav,
    "dta": pyreadstat.write_dta,
    "xpt": pyreadstat.write_xport,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_other_formats(tmp_path, suffix):
    path = tmp_path / f"data.{suffix}"
    WRITERS[suffix](pd.DataFrame(EXPECTED).rename(columns={"âge": "age"}), str(path))
    assert_clean(read_table(path).rename(columns={"age": "âge"}))
    with pytest.raises(InputError, match="cannot be read"):
        read_table(saved(tmp_path, path.read_bytes()[:60], f"cut.{suffix}"))


def test_value_labels_are_categories_in_the_order_of_their_codes(tmp_path):
    labels = {"pain": {1: "mild", 2: "bad"}, "score": {0: "none"}}
    frame, path = pd.DataFrame({"pain": [2, 1, 2], "score": [0, 4, 7]}), tmp_path / "data.sav"
    pyreadstat.write_sav(frame, str(path), variable_value_labels=labels)
    assert list(read_table(path).pain.cat.categories) == ["mild", "bad"]
    assert read_table(path).score.tolist() == [0, 4, 7]
    assert read_table(path, value_labels=False).pain.tolist() == [2, 1, 2]


def test_the_sheet_with_the_columns_is_read(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"notes": ["Read me"]}).to_excel(book, sheet_name="About", index=False)
        pd.DataFrame(EXPECTED).to_excel(book, sheet_name="Data", index=False)
        pd.DataFrame({"id": [9]}).to_excel(book, sheet_name="Left", index=False)
    assert_clean(read_table(path, list(EXPECTED)))
    assert read_table(path, ["id"], sheet="Left").id.tolist() == [9]
    with pytest.raises(InputError, match="Data, Left all have"):
        read_table(path, ["id"])


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_stray_word_names_the_row_that_the_user_sees(tmp_path, suffix):
    rows = [["Title", ""], ["", ""], ["y", "x"], [1, 2], ["", ""], [2, "two"], [3, 4], [4, 5]]
    path = saved(tmp_path, "\n".join(",".join(map(str, row)) for row in rows), f"data.{suffix}")
    if suffix == "xlsx":
        pd.DataFrame(rows).to_excel(path, header=False, index=False)
    with pytest.raises(InputError, match=r"row 6: the column 'x' holds numbers, but here .*'two'"):
        design_of("y ~ x", read_table(path))


def test_a_stated_decimal_mark_leaves_the_numbers_of_a_spreadsheet_alone(tmp_path):
    path = tmp_path / "book.xlsx"
    pd.DataFrame({"number": [1.234, 2.345], "text": ["1,234", "2,345"]}).to_excel(path, index=False)
    assert read_table(path, decimal=",").to_numpy().tolist() == [[1.234, 1.234], [2.345, 2.345]]


def test_types(tmp_path):
    content = "flag,key\nTRUE,12345678901234567891\nfalse,12345678901234567892\n,1\n"
    frame = read_table(saved(tmp_path, content))
    assert frame.flag.tolist() == [True, False, pd.NA]
    assert frame.key.nunique() == 3


def test_an_ambiguous_mark_is_settled_by_the_file_or_by_the_user(tmp_path):
    assert read_table(saved(tmp_path, "a\tb\n1,250\t0,5\n")).a.item() == 1.25
    assert read_table(saved(tmp_path, "a\tb\n1,250\t0.5\n")).a.item() == 1250
    path = saved(tmp_path, "a;b\n1.250;2\n")
    with pytest.raises(InputError, match=r"row 2: .*decimals or thousands"):
        read_table(path)
    assert [read_table(path, decimal=mark).a.item() for mark in ".,"] == [1.25, 1250]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("id,score\n", "no rows"),
        (CLEAN.replace("-3.5", "-3,5"), "row 3 has more fields"),
        (CLEAN.replace("-3.5", '"-3,5"'), "row 3: '-3,5' has another decimal mark"),
        (CLEAN.replace("none", '"none'), "quote is not closed"),
        (CLEAN + "Total,,,1246.875\n", "row 5 is a 'Total' row"),
        (CLEAN.replace("arm", "id"), "2 columns are called 'id'"),
        (CLEAN.replace("score", "scores"), "Did you mean 'scores'"),
        (b"\x00\x01\x02" * 50, "not text"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=f"data.csv: .*{message}"):
        read_table(saved(tmp_path, content), ["id", "score"])


def test_wide_to_long():
    wide = pd.DataFrame(
        {"arm": ["a", "b"], "y_1": [1, 2], "y_10": [3, 4], "x10": [7, 8], "x1": [5, 6]}
    )
    long = to_long(wide, {"y": "y_*", "x": ["x10", "x1"]}, time="week").sort_values(["id", "week"])
    assert long[["id", "arm", "week", "y", "x"]].to_numpy().tolist() == [
        [1, "a", 1, 1, 5], [1, "a", 10, 3, 7], [2, "b", 1, 2, 6], [2, "b", 10, 4, 8],
    ]  # fmt: skip
    named = to_long(pd.DataFrame({"y_pre": [1], "y_post": [2]}), {"y": "y_pre, y_post"})
    assert list(named.time.cat.categories) == ["pre", "post"]
    with pytest.raises(InputError, match="already a column 'arm'"):
        to_long(wide, {"arm": "y_*"})


@pytest.mark.parametrize("title", ["", "A title\n"])
def test_what_a_column_holds_is_judged_by_its_last_cells_too(tmp_path, title):
    """A title makes the rows uneven, which takes the other reader."""
    path = tmp_path / "long.csv"
    path.write_text(title + "x,flag,y\n" + "1.5,true,2\n" * 300 + '"1,234.5",maybe,\n')
    frame = read_table(path, ["x", "flag", "y"])
    assert frame.x.tolist() == [1.5] * 300 + [1234.5]
    assert frame.flag.tolist() == ["true"] * 300 + ["maybe"]
    assert frame.index[frame.y.isna()].tolist() == [302 + bool(title)]
