"""Text tables as people and their programs save them."""

import bz2
import csv
import gzip
import io
import lzma

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hpcluster.store.inputs.columns import is_identifier

NAN = np.nan
PLAIN = "CustomerID,Name,Größe,Spend\n1,Ann,1.5,1200\n2,Bo,2.25,-30\n3,Cy,3,4000.5\n4,Di,0.5,7\n"
VALUES = [[1.5, 1200], [2.25, -30], [3, 4000.5], [0.5, 7]]
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")
SPELLINGS = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "spaces": PLAIN.replace(",", " "),
    "aligned": "  " + PLAIN.replace(",", " \t  ").replace("\n", " \n  "),
    "padded": PLAIN.replace(",", ", "),
    "doubled tab": PLAIN.replace(",", "\t").replace("Bo\t", "Bo\t\t"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "thousands points": EUROPEAN.replace("1200", "1.200").replace("4000", "4.000"),
    "thousands spaces": EUROPEAN.replace("1200", "1\u00a0200").replace("4000", "4 000"),
    "thousands commas": PLAIN.replace("1200", '"1,200"').replace("4000.5", '"4,000.5"'),
    "currency": PLAIN.replace("1200", "$1200").replace("-30", "-$30").replace("4000", "$4000"),
    "exponents": PLAIN.replace("1200", "1.2E+3").replace("2.25", "0.225D+01"),
    "minus sign": PLAIN.replace("-", "\u2212").replace("1200", "+1200"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN[:-1],
    "title": "Customers of 2024\n\n" + PLAIN,
    "padded title": "Customers,,,\nRows:,,4,\n,,,\n" + PLAIN,
    "long preamble": "key: value\n" * 30 + PLAIN,
    "comments": "# made today, by me\n" + PLAIN.replace("3,Cy", "# a pause\n3,Cy"),
    "sep line": "sep=;\n" + EUROPEAN,
    "units": PLAIN.replace("Spend\n", "Spend\n,,m,EUR\n"),
    "groups": "Who,,What,\n" + PLAIN,
    "empty rows": PLAIN.replace("3,Cy", "\n,,,\n  \n3,Cy") + ",,,\n,,,\n\n",
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "totals": PLAIN + "Total,,7.25,5177.5\n",
    "capitals": PLAIN.replace("CustomerID", "CUSTOMERID"),
    "small letters": PLAIN.replace("CustomerID", "customerid"),
    "awkward text": PLAIN.replace("Ann", '"A, ""n""\nn;"').replace("Bo", "B\0"),
    "inches": PLAIN.replace("Ann", 'a 5" disk'),
    "bom": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "cp1252": EUROPEAN.encode("cp1252"),
    "gzip": gzip.compress(PLAIN.encode()),
    "bzip2": bz2.compress(PLAIN.encode()),
    "xz": lzma.compress(PLAIN.encode()),
}


@pytest.fixture(params=[1 << 22, 16], ids=["one block", "many blocks"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(
        "hpcluster.store.inputs.formats.delimited.blocks._BLOCK_BYTES", request.param
    )


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_is_the_same_table(read, write, blocks, spelling):
    found = read(write("a.csv", SPELLINGS[spelling]))
    assert_array_equal(found.rows, VALUES)
    assert (found.columns, found.ids) == (["Größe", "Spend"], [1, 2, 3, 4])


@pytest.mark.parametrize(
    ("text", "columns", "rows"),
    [
        ("1,2\n3,4\n", None, [[1, 2], [3, 4]]),
        ("1 2", None, [[1, 2]]),
        ("x,y\n1,2\n", ["x", "y"], [[1, 2]]),
        ("x\n1.5\n\n2\n", ["x"], [[1.5], [2]]),
        ("Body height\n1.5\n2\n", ["Body height"], [[1.5], [2]]),
        ("1,5;2,5\n3,5;4\n", None, [[1.5, 2.5], [3.5, 4]]),
        ("1,5 2,5\n3,5 4,0\n", None, [[1.5, 2.5], [3.5, 4]]),
        ("A long title\n\n1 2\n3 4\n", None, [[1, 2], [3, 4]]),
        ("Two words\n\n1 2 3\n4 5 6\n", None, [[1, 2, 3], [4, 5, 6]]),
        ("sep=,\nx\n1\n", ["x"], [[1]]),
        ("A title\n1.5,2\n3,4\n", None, [[1.5, 2], [3, 4]]),
        ("A title,\n1.5,2\n3,4\n", None, [[1.5, 2], [3, 4]]),
        ("M,1,2\nF,3,4\n", ["1", "2"], [[1, 2], [3, 4]]),
        ("NA,2\n3,4\n5,6\n", None, [[NAN, 2], [3, 4], [5, 6]]),
        (",2\n3,4\n5,6\n", None, [[NAN, 2], [3, 4], [5, 6]]),
        (",1\n3,4\n5,6\n", None, [[NAN, 1], [3, 4], [5, 6]]),
        ("x,y\nNA,n/a\n3,\n5,6\n7,inf\n", ["x", "y"], [[NAN, NAN], [3, NAN], [5, 6], [7, np.inf]]),
        ("n,x\na,\nb,1\n", ["x"], [[NAN], [1]]),
        ("# x y\n1 2\n3 4\n", ["x", "y"], [[1, 2], [3, 4]]),
        ("# x,y\n1,2\n3,4\n", ["x", "y"], [[1, 2], [3, 4]]),
        (",x,y\n0,1,2\n1,3,4\n", ["x", "y"], [[1, 2], [3, 4]]),
        (",x\n0,1\n1,3\n", ["x"], [[1], [3]]),
        ("Unnamed: 0,x\n0,1\n1,3\n", ["x"], [[1], [3]]),
        ('"x" "y"\n"a b" 1 2\n"c" 3 4\n', ["x", "y"], [[1, 2], [3, 4]]),
        (",0,1\n0,5,6\n1,7,9\n", ["0", "1"], [[5, 6], [7, 9]]),
        ("0,1\n0.5,6.0\n1.5,7.0\n", ["0", "1"], [[0.5, 6], [1.5, 7]]),
        ("0,1\n5,6\n1,7\n", None, [[0, 1], [5, 6], [1, 7]]),
        ("id,0,1\n1,5,6\n2,7,9\n", ["0", "1"], [[5, 6], [7, 9]]),
        ("id,400,410\n1,5,6\n2,7,9\n", ["400", "410"], [[5, 6], [7, 9]]),
        ("Land,2019,2020\nA,5,7\nB,1,9\n", ["2019", "2020"], [[5, 7], [1, 9]]),
        ("Land,2010,2020\nA,5,7\nB,1,9\n", ["2010", "2020"], [[5, 7], [1, 9]]),
        ("n,1.5,2,2.5,3,3.5\na,1,1,1,1,1\n", ["1.5", "2", "2.5", "3", "3.5"], [[1] * 5]),
        ("1990,2010\n1991,1995\n", None, [[1990, 2010], [1991, 1995]]),
        ("x,y,2020\n1,2,3\n4,5,6\n", ["x", "y", "2020"], [[1, 2, 3], [4, 5, 6]]),
        ("t,x\n10:30,1\n11:45,2\n", ["x"], [[1], [2]]),
        ("x,t\n1,10:30\n2,11:45\n", ["x"], [[1], [2]]),
        ("humid,acid\n7,3\n5,9\n", ["humid", "acid"], [[7, 3], [5, 9]]),
        ("n,x\na,1\nb,2\nTotal,9\n", ["x"], [[1], [2], [9]]),
        ("x,x\n1,2\n3,4\n", ["x", "x"], [[1, 2], [3, 4]]),
        ("x,y\n#N/A,\n1,2\n3,4\n", ["x", "y"], [[NAN, NAN], [1, 2], [3, 4]]),
    ],
)
def test_headers_are_told_from_data(read, write, text, columns, rows):
    found = read(write("a.txt", text))
    assert_array_equal(found.rows, rows)
    assert found.columns == columns


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PLAIN.replace("2.25", "2.2x5"), ["line 3", "Größe", "'2.2x5'", "--na-values"]),
        (PLAIN.replace("1.5", "?"), ["line 2", "'?'"]),
        (PLAIN.replace("2.25", '"2,25"'), ["line 3", "decimal mark"]),
        (PLAIN.replace("2.25", "2%"), ["line 3", "'2%'"]),
        ("\nTitle\n\n" + PLAIN.replace("Ann", '"A\nnn"').replace(",7", ",x"), ["line 9", "Spend"]),
        ("x,y\n#DIV/0!,#REF!\n1,2\n3,4\n", ["line 2", "'#DIV/0!'"]),
        (",x\na,oops\nb,2\nc,3\n", ["line 2", "'oops'"]),
        ('x,n\n1,a\n2,"b\n3,c\n4,d\n', ["line 3", "quote"]),
        ('x,n\n1,a\n2,"b\n3,c\n4,"d\n5,e\n', ["line 3", "quote"]),
        ("x\n1\n2\nthree\n", ["line 4", "'three'"]),
        ("n,x\na,oops\nb,2\nc,3\n", ["line 2", "'oops'"]),
        ("x,y\noops,1\n2,3\n4,5\n", ["line 2", "'oops'"]),
        ("x,y\n1,2\n3,oops\n", ["line 3", "'oops'"]),
        ("oops,1\n2,3\n4,5\n", ["line 1", "'oops'", "--header"]),
        ("x,y\n?,1\n?,2\n?,3\n4,4\n", ["line 2", "'?'"]),
        (PLAIN[:-3], ["line 5", "3 fields"]),
        (PLAIN.replace("Bo", "Bo,Jr"), ["line 3", "5 fields"]),
        (PLAIN + PLAIN, ["line 6", "'Größe'"]),
        ("3\n1 2\n3 4\n5 6\n", ["line 1", "1 fields"]),
        ("x;y\n1,234;5\n2,345;6\n", ["'1,234'", "--decimal"]),
        ("x;y\n0,5;1,360\n1,5;965\n", ["'1,360'", "--decimal"]),
        ("x\n1,5\n2,5\n1,25\n", ["line 1", "--decimal ,"]),
        ("a,b\nx,y\nz,w\n", ["no numeric column", "a (not numeric)"]),
        ("x,y\n", ["no rows"]),
        (" \n\n", ["empty"]),
        (gzip.compress(PLAIN.encode())[:-12], ["cut short"]),
        (bytes(range(256)) * 9, ["neither text"]),
        (b"PK\x03\x04\x14", ["workbook", "CSV"]),
    ],
)
def test_faults_are_named(refusal, write, blocks, text, words):
    message = refusal(write("a.csv", text))
    assert all(word in message for word in [*words, "a.csv"]), message


def test_options_overrule_what_is_found(read, write):
    assert read(write("a.csv", "x\n1,5\n2,5\n"), decimal=",").rows.tolist() == [[1.5], [2.5]]
    assert read(write("a.csv", "x;y\n1,234;5\n"), decimal=".").rows.tolist() == [[1234, 5]]
    assert read(write("a.csv", "1:2\n3:4\n"), delimiter=":").rows.tolist() == [[1, 2], [3, 4]]
    assert read(write("a.csv", "400,410\n1,2\n"), header=1).columns == ["400", "410"]
    assert len(read(write("a.csv", "0,1\n0.5,1.5\n"), header="none").rows) == 2
    assert read(write("a.csv", "é,y\n1,2\n".encode("cp850")), encoding="cp850").columns[0] == "é"
    marked = write("a.csv", "x;y\n-200,0;?\n-200;1,5\n3;4\n")
    assert_array_equal(read(marked, na_values="-200,?").rows, [[NAN, NAN], [NAN, 1.5], [3, 4]])


def test_a_wide_table(read, tmp_path):
    rows = np.random.default_rng(0).normal(size=(20, 70))
    np.savetxt(tmp_path / "a.data.gz", rows)
    assert_array_equal(read(tmp_path / "a.data.gz").rows, rows)


def test_choosing_columns(read, refusal, write):
    path = write("a.csv", PLAIN)
    assert "CustomerID (identifier, kept in /ids), Name (not numeric)" in read(path).notes
    assert read(path, columns="spend, 2").columns == ["Spend", "Größe"]
    assert read(path, columns="2-3", exclude="Spend").columns == ["Größe"]
    assert read(path, columns="CustomerID").rows.ravel().tolist() == [1, 2, 3, 4]
    assert read(path, ids="name").ids == ["Ann", "Bo", "Cy", "Di"]
    assert read(path, exclude="CustomerID").ids is None
    weighted = read(path, weights="Größe")
    assert (weighted.columns, weighted.weights.tolist()) == (["Spend"], [1.5, 2.25, 3, 0.5])
    assert "CustomerID, Name, Größe, Spend" in refusal(path, columns="Spent")
    assert "0 to 3" in refusal(path, columns="4")
    assert "Name" in refusal(path, columns="Name") and "--dataset" in refusal(path, dataset="x")


def test_identifier_names():
    for name in (
        "ID",
        "id",
        "CustomerID",
        "userId",
        "user_id",
        "Order Id",
        "ParticleIDs",
        "index",
        "",
    ):
        assert is_identifier(name), name
    for name in ("acid", "GRID", "Humid", "idnumber", "ID card", "price_index", "PAID"):
        assert not is_identifier(name), name


def test_identifiers_keep_their_spelling(read, write, blocks):
    for ids in (["007", "8"], ["1", "2", "3", "4", "5", "x"], ["1", "9" * 30], ["é", "", "=1+1"]):
        assert read(write("a.csv", "id,x\n" + "".join(f"{i},1\n" for i in ids))).ids == ids


def test_faults_far_below_the_first_lines(read, refusal, write, monkeypatch):
    monkeypatch.setattr("hpcluster.store.inputs.formats.delimited.blocks._BLOCK_BYTES", 4096)
    body = "x,late\r\n" + "1.5,\r\n" * 3000
    assert "line 3002" in refusal(write("a.csv", body + "oops,\r\n2,\r\n"))
    assert "first number in column late" in refusal(write("a.csv", body + "1,2\r\n"))
    assert read(write("a.csv", body + "1,2\r\n"), columns="x,late").rows[-1].tolist() == [1, 2]
    assert read(write("a.csv", body + "1,a remark\r\n")).rows.shape == (3001, 1)


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(
            st.text('ab ,;\t"\n#é', max_size=6).map("n{}".format),
            *[st.floats(allow_nan=False, allow_infinity=False)] * 2,
        ),
        min_size=1,
        max_size=12,
    ),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(8, 200),
)
def test_whatever_the_csv_module_writes(read, tmp_path_factory, rows, mark, quoting, end, block):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=mark, quoting=quoting, lineterminator=end)
    writer.writerows([("name", "x", "y"), ("first", 0.5, 0.25), *rows])
    (path := tmp_path_factory.mktemp("csv") / "a.csv").write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hpcluster.store.inputs.formats.delimited.blocks._BLOCK_BYTES", block)
        assert read(path).rows[1:].tolist() == [list(row[1:]) for row in rows]
