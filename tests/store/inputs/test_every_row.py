"""A text table's rows and identifiers are read, counted aloud or asked about, but never lost."""

import gzip
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from xopen import xopen

NAN = np.nan


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_an_encoding_that_shows_late_is_asked_for(read, refusal, write, ending):
    names = ["n" * 200 + str(number) for number in range(700)] + ["Müller", "Möller"]
    line = "{},1\n" if ending == "csv" else '{{"id": "{}", "text": "cat"}}\n'
    text = "id,x\n" * (ending == "csv") + "".join(map(line.format, names))
    path = write(f"a.{ending}", text.encode("cp1252"))
    assert "--encoding" in refusal(path) and r"M\xfcller" in refusal(path)
    assert read(path, encoding="cp1252").ids == names


@pytest.mark.parametrize("gap", [",\n", "\n", "# a pause\n", "# wait, then go on, slowly\n"])
def test_lines_without_a_row_are_counted(read, write, gap):
    found = read(write("a.csv", "x,y\n" + ("1.5,2\n" * 5 + gap) * 30 + "3,4\n\n\n"))
    assert len(found.rows) == 151
    assert "skipped 30 empty or comment lines, from line 7 of" in found.notes
    assert "skipped" not in read(write("a.csv", "x,y\n1.5,2\n3,4\n\n\n")).notes


@pytest.mark.parametrize("mark", " ,\t;")
@pytest.mark.parametrize(
    "labels", [["#a", "b", "#c", "%d", "#"], ["#1001", "#1002", "#1003"], ["a", "#1", "#2", "#3"]]
)
@pytest.mark.parametrize("header", ["id x y\n", "# made by me\nid x1 x2\n"])
def test_a_label_may_start_like_a_comment(read, write, mark, labels, header):
    lines = "".join(f"{label} {number}.5 7\n" for number, label in enumerate(labels))
    found = read(write("a.txt", header[:-9] + (header[-9:] + lines).replace(" ", mark)))
    assert found.ids == labels
    assert found.rows.tolist() == [[number + 0.5, 7] for number in range(len(labels))]


@pytest.mark.parametrize("mark", " ,\t")
@pytest.mark.parametrize("first", [3, 1200])
@pytest.mark.parametrize("quotes", [('"', '"'), ('"Up', '5"'), ('"a', '"b')])
def test_two_stray_quotes_swallow_no_rows(read, write, mark, first, quotes):
    labels = [f"a{number}" for number in range(first + 40)]
    labels[first], labels[first + 5] = quotes
    lines = "".join(f"{label} {number}.5 7\n" for number, label in enumerate(labels))
    found = read(write("a.txt", ("id x y\n" + lines).replace(" ", mark)))
    assert found.ids == labels and found.rows[:, 0].tolist() == [
        n + 0.5 for n in range(len(labels))
    ]


def test_a_cell_with_line_breaks_and_separators_is_still_one(read, write):
    assert read(write("a.csv", 'x,id,y\n1,"a, b\nc, d",2\n3,e,4\n')).ids == ["a, b\nc, d", "e"]
    assert len(read(write("a.csv", 'x,text\n1,"Fine\n1,000 thanks"\n3,e\n')).rows) == 2


@pytest.mark.parametrize("marker", ["-", "n.d.", "<0.1"])
def test_a_first_row_without_values_is_not_taken_for_units(read, refusal, write, marker):
    path = write("a.csv", f"id,x,y\nAnn,{marker},{marker}\nBo,1,2\nCy,3,4\nDi,5,6\n")
    assert "line 2" in refusal(path) and len(read(path, na_values=marker).rows) == 4


@pytest.mark.parametrize("negative", ["({})", "{}-"])
@pytest.mark.parametrize("numbered", ["", "(1);(2)\n"])
def test_negative_numbers_as_accounts_write_them(read, write, negative, numbered):
    rows = [[-1.5, -2.25], [-3.5, 4.0], [-5.0, -6.5], [7.5, -8.0], [-9.5, -1.0]]
    lines = [";".join(negative.format(-x) if x < 0 else str(x) for x in row) for row in rows]
    assert (
        read(write("a.csv", "\n".join([f"x;y\n{numbered}" + lines[0], *lines[1:]]))).rows.tolist()
        == rows
    )
    assert read(write("a.csv", "x;year\n1.5;(1999)\n2.5;(2004)\n")).columns == ["x"]


def test_the_settings_of_a_plot_are_no_header(read, write):
    found = read(write("a.xvg", '# made\n@ title "RMSD"\n@TYPE xy\n0.5 1.5 3\n0.2 2.5 4\n'))
    assert found.columns is None and len(found.rows) == 2


def test_a_row_of_numbers_that_is_commented_out_is_counted(read, write):
    found = read(write("a.txt", "id x\n1 1.5\n#2 2.5\n3 3.5\n"))
    assert found.ids == [1, 3] and "skipped 1 empty or comment line," in found.notes


@pytest.mark.parametrize(
    ("last", "outcome"),
    [
        ("Total Recall,3,9", "kept"),
        ("Sum 41,3,9", "asked"),
        ("Summer,3,12", "kept"),
        ("Total,8,9", "kept"),
        ("Total,3,9", "asked"),
        ("Total,3,12", "skipped"),
        ("Total:,,12", "skipped"),
        ("Total (all films),3,12", "skipped"),
    ],
)
def test_a_last_row_is_skipped_only_if_it_holds_totals(read, refusal, write, last, outcome):
    path = write("a.csv", f"film,x,y\nAlien,1,5\nHeat,2,7\nUp,,0\n{last}\n")
    if outcome == "asked":
        assert "line 5" in refusal(path)
    else:
        assert len(read(path).rows) == 3 + (outcome == "kept")
        assert ("skipped the totals" in read(path).notes) == (outcome == "skipped")


@pytest.mark.parametrize(
    ("text", "n_rows"),
    [
        ("1950,1980\n1990,1960\n1975,1971\n", 3),
        ("Ann,1950,1980\nBo,1990,1960\n", 2),
        ("Land,1950,1980\nA,3,4\n", 1),
        ("1950,1980\n3,4\n5,6\n", None),
        ("Ann,1950,1980\nBo,1990,1700\nCy,1500,1400\n", None),
        ("ID,5.1,3.2\nIL,4.5,1.5\n", None),
    ],
)
def test_a_first_row_of_numbers_is_kept_or_named(read, refusal, write, text, n_rows):
    path = write("a.csv", text)
    if n_rows is None:
        assert "--header 1 or --header none" in refusal(path)
    else:
        assert len(read(path).rows) == n_rows
        assert ("taken as the names" in read(path).notes) == (n_rows < text.count("\n"))
    assert len(read(path, header="none").rows) == text.count("\n")


@pytest.mark.parametrize(
    "header",
    ["#! FIELDS time x y\n", "#! FIELDS time x y\n#! SET min_x -pi\n", "# Columns: time x y\n\n"],
)
def test_names_that_a_comment_announces(read, write, header):
    rows = np.random.default_rng(0).normal(size=(12, 2)).round(3)
    lines = [f" {0.2 * number:f} {x} {y}\n" for number, (x, y) in enumerate(rows)]
    found = read(write("COLVAR", header + "".join(lines[:8]) + header + "".join(lines[8:])))
    assert found.columns == ["x", "y"]
    assert_array_equal(found.rows, rows)


@pytest.mark.parametrize(
    "text",
    [
        'id,label,v\n1,0,"[0.5, 1, -2e3]"\n2,1,\n3,0,"[4,5,6]"\n',
        "id\tlabel\tv\n1\t0\t[0.5, 1, -2e3]\n2\t1\tNA\n3\t0\t[4,5,6]\n",
        'id,v,label\n1,"[ 0.5  1.\n -2e3]",0\n2,[],1\n3,[4. 5. 6.],0\n',
        "id;v\n1;{0.5,1,-2000}\n2;NULL\n3;{4,5,6}\n",
    ],
)
def test_vectors_in_cells(read, write, text):
    found = read(write("a.csv", text))
    assert_array_equal(found.rows, [[0.5, 1, -2000], [NAN] * 3, [4, 5, 6]])
    assert (found.ids, found.columns) == ([1, 2, 3], ["v[0]", "v[1]", "v[2]"])
    assert_array_equal(read(write("a.csv", text), like=found.about).rows, found.rows)


def test_faulty_and_minor_vectors(read, refusal, write):
    sound = '"[1, 2]"\n' * 9
    assert read(write("a.csv", sound)).rows.shape == (9, 2)
    assert "line 4" in refusal(write("a.csv", "v\n" + sound[:18] + '"[1, 2, 3]"\n' + sound))
    assert "'x' is not a number" in refusal(write("a.csv", "v\n" + '"[1, x]"\n' + sound))
    assert "tolist" in refusal(write("a.csv", "id,v\n1,[1. 2. ... 8. 9.]\n2,[1. 2. ... 8. 9.]\n"))
    path = write("a.csv", 'x,y,z,size\n1,2,3,"[640, 480]"\n')
    assert read(path).rows.tolist() == [[1, 2, 3]]
    assert read(path, columns="size[1],x", weights="y").rows.tolist() == [[480, 1]]


@pytest.mark.parametrize("name", ["r", '"r"', '"r,s"'])
def test_a_wide_table_takes_memory_in_proportion(read, write, name):
    rows = np.random.default_rng(0).integers(0, 99, (4, 3000)) / 4
    rows[2, 7] = NAN
    lines = [",".join([name, *map(str, row)]) for row in rows.tolist()]
    path = write("a.csv", "\n".join([",".join(["id", *map("g{}".format, range(3000))]), *lines]))
    pool, usual = pa.proxy_memory_pool(pa.default_memory_pool()), pa.default_memory_pool()
    pa.set_memory_pool(pool)
    try:
        found = read(path)
    finally:
        pa.set_memory_pool(usual)
    assert_array_equal(found.rows, rows)
    assert found.ids == [name.strip('"')] * 4
    assert 0 < pool.max_memory() < 30 * path.stat().st_size


def test_compression_is_told_by_content(read, refusal, write, tmp_path):
    with xopen(tmp_path / "a.csv.zst", "w", threads=0) as file:
        file.write("x,y\n1,2\n")
    for path in (
        tmp_path / "a.csv.zst",
        write("b.csv.gz", "x,y\n1,2\n"),
        write("c.csv", gzip.compress(b"x,y\n1,2\n")),
    ):
        assert read(path).rows.tolist() == [[1, 2]]
    assert "cut short" in refusal(write("d.csv.zst", (tmp_path / "a.csv.zst").read_bytes()[:-3]))


def test_an_enormous_svmlight_index_is_refused_at_once(refusal, write):
    path = write("a.svm", "1 1:5\n1 2:3\n0 99000000:1\n0 3:1\n")
    refusal(path)  # for its imports
    tracemalloc.start()
    try:
        assert "99,000,000" in refusal(path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 26
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("last", ["3,4", "3,oops"])
def test_a_name_cannot_steer_the_terminal(cli, write, last):
    write("a\x1b[2J.csv", f"x,y\x1b]0;hello\x07\n1,2\n5,6\n{last}\n")
    done = cli("kmeans", "a\x1b[2J.csv", "-k", 2)
    assert done.returncode == 2 * ("oops" in last) and r"y\x1b]0;hello\x07" in done.stderr
    assert not {"\x1b", "\x07"} & set(done.stdout + done.stderr)


def test_no_identifier_is_dropped_or_rounded_unannounced(read, write, tmp_path):
    first, bare = write("a.csv", "id,x\n7,1\n"), write("b.csv", "x\n2\n")
    np.save(tmp_path / "c.npy", [[3.0]])
    for other in bare, tmp_path / "c.npy":
        found = read(first, other)
        assert found.ids is None and f"left out, since {other} has none" in found.notes
    assert read(write("a.jsonl", '{"text": "cat"}\n{"id": 7, "text": "cat"}')).ids == ["", "7"]
    header = "@relation a\n@attribute id numeric\n@attribute x numeric\n@data\n"
    assert read(write("a.arff", f"{header}{2**60 + 1},1\n{2**60},2\n")).ids == [2**60 + 1, 2**60]


def test_what_a_folder_holds_beside_its_parts_is_named(read, write, tmp_path):
    for name in "in/log.csv", "in/log.csv.1", "in/_SUCCESS", "in/.log.crc", "more/late.csv":
        write(name, "x,y\n1.5,2\n")
    (tmp_path / "in/more").symlink_to(tmp_path / "more")
    found = read(tmp_path / "in")
    assert len(found.rows) == 1 and found.notes.endswith("folder: log.csv.1, more")


def test_svmlight_lines_without_a_row_are_counted(read, write):
    assert "skipped 2 empty or comment lines" in read(write("a.svm", "1 1:5\n\n# b\n0 2:1\n")).notes
