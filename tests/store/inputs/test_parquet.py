"""Parquet, read in place, and the folders that Hive, Spark and Delta Lake make of it."""

import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hpcluster.core.errors import InputError
from hpcluster.core.parallel import Group
from hpcluster.source import working_dtype
from hpcluster.store.inputs.formats.parquet import cursors
from hpcluster.store.inputs.open import InputOptions, open_input

NAN = np.nan
ROWS = np.random.default_rng(0).normal(size=(600, 5)).astype(np.float32)
SOURCE = "hpcluster.store.inputs.formats.parquet.source."
SPARK = pa.struct(
    [
        ("type", pa.int8()),
        ("size", pa.int32()),
        ("indices", pa.list_(pa.int32())),
        ("values", pa.list_(pa.float64())),
    ]
)


def embeddings(rows):
    return pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), rows.shape[1])


@pytest.fixture
def parquet(tmp_path):
    def parquet(**columns):
        pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=2)
        return tmp_path / "a.parquet"

    return parquet


def test_parquet_columns(read, refusal, parquet):
    path = parquet(
        __index_level_0__=["a", None, "ç"],
        x=pa.array([1, None, 3], pa.int8()),
        price=[Decimal("1.50"), Decimal("2.25"), None],
        kind=pa.array(["u", "v", "u"]).dictionary_encode(),
        flag=[True, False, True],
        when=pa.array([0, 1, 2], pa.timestamp("s")),
    )
    found = read(path)
    assert_array_equal(found.rows, [[1, 1.5], [NAN, 2.25], [3, NAN]])
    assert (found.columns, found.ids) == (["x", "price"], ["a", "", "ç"])
    assert read(path, columns="flag", weights="x").rows.ravel().tolist() == [1, 0, 1]
    assert np.isnan(read(path, na_values="3").rows[2, 0])
    assert "not numeric" in refusal(path, columns="when")
    path.write_bytes(path.read_bytes()[:-20])
    assert "cut short" in refusal(path)


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.large_list(pa.uint8())])
def test_parquet_embeddings(read, parquet, kind):
    vectors = pa.array([None, [1, 2], [3, None], [5, 6]], kind)
    path = parquet(id=[4, 5, 6, 7], label=[0, 1, 0, 1], vector=vectors)
    found = read(path)
    assert_array_equal(found.rows, [[NAN, NAN], [1, 2], [3, NAN], [5, 6]])
    assert (found.dtype, found.ids) == (np.float32, [4, 5, 6, 7])
    assert read(path, columns="vector,label").rows[-1].tolist() == [5, 6, 1]


def test_wide_parquet_is_read_in_bands(read, parquet, monkeypatch):
    monkeypatch.setattr(SOURCE + "_MIN_OPEN_COLUMNS", 3)
    monkeypatch.setattr(SOURCE + "_PAGE_BYTES", 8)
    monkeypatch.setattr(SOURCE + "_RUN_BYTES", 14)
    rows = np.arange(40.0).reshape(5, 8) % 11
    path = parquet(id=list("abcde"), **dict(zip("stuvwxyz", rows.T, strict=True)))
    with open_input([path], InputOptions(cache_bytes=0, dry_run=True), Group()) as source:
        assert "converts" in source.about.notes[-1]
    found = read(path, weights="z", cache_bytes=0)
    assert_array_equal(np.c_[found.rows, found.weights], rows)
    assert found.ids == list("abcde")


def test_parquet_lists_that_are_no_matrix(read, refusal, parquet):
    assert "row 2" in refusal(parquet(vector=[[1, 2], [3, 4], [5]]))
    path = parquet(a=pa.array([[1, 2]], pa.list_(pa.float64(), 2)), b=[[3.0]])
    assert "(a, b)" in refusal(path)
    assert read(path, columns="a").rows.tolist() == [[1, 2]]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.uint8, np.int8, np.int16])
def test_parts_are_read_in_place(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr("hpcluster.store.inputs.converted.copies.Copies.convert", None)
    rows = abs(10 * ROWS).astype(dtype)
    for number, part in enumerate(np.split(np.arange(600), [100, 100, 350])):
        table = pa.table({"id": part, "w": part / 2, "v": embeddings(rows[part])})
        pq.write_table(table, tmp_path / f"{number}.parquet", row_group_size=64)
    with open_input([tmp_path], InputOptions(weights="w"), Group()) as source:
        assert source.dtype == working_dtype(dtype)
        assert_array_equal(source.read(90, 400), rows[90:400])
        if dtype not in (np.float32, np.uint8):  # the others stay narrow in memory
            codes = source.read_codes(90, 400)
            assert codes.nbytes == rows[90:400].nbytes
            assert_array_equal(source.codebook.values()[codes], rows[90:400])
        assert_array_equal(source.read_ids(90, 400), np.arange(90, 400))
        assert_array_equal(source.read_weights(90, 400), np.arange(90, 400) / 2)


@settings(max_examples=15)
@given(st.integers(1, 700), st.lists(st.tuples(*[st.integers(0, 600)] * 2), min_size=1, max_size=9))
def test_any_rows_in_any_order_by_any_threads(tmp_path_factory, group_rows, spans):
    path = tmp_path_factory.mktemp("spans") / "a.parquet"
    pq.write_table(pa.table({"v": ROWS.tolist()}), path, row_group_size=group_rows)
    spans = list(map(sorted, spans))
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(3) as pool:
        patch.setattr(SOURCE + "_BATCH_BYTES", 1000)
        patch.setattr(SOURCE + "_RUN_BYTES", 4000)
        with open_input([path], InputOptions(), Group()) as source:
            for span, rows in zip(spans, pool.map(lambda it: source.read(*it), spans), strict=True):
                assert_array_equal(rows, ROWS[slice(*span)])


def test_a_row_group_that_is_read_in_about_its_order_is_decoded_once(tmp_path, monkeypatch):
    monkeypatch.setattr(SOURCE + "_BATCH_BYTES", 1000)
    pq.write_table(pa.table({"v": embeddings(ROWS)}), tmp_path / "a.parquet")
    opened, open_file = [], cursors.open_file
    monkeypatch.setattr(cursors, "open_file", lambda *it: opened.append(it) or open_file(*it))
    with open_input([tmp_path / "a.parquet"], InputOptions(), Group()) as source:
        opened.clear()  # a first look at the input has read its footer and first row
        starts = np.arange(0, 600, 30).reshape(-1, 4)[:, [2, 0, 3, 1]].ravel().tolist()
        for start in starts:  # as threads ask, some of which are late
            assert_array_equal(source.read(start, start + 30), ROWS[start : start + 30])
    assert len(opened) <= 1


def test_a_damaged_page_is_named(refusal, tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"v": embeddings(ROWS)}), path, write_page_checksum=True)
    content = bytearray(path.read_bytes())
    content[2000] ^= 1
    path.write_bytes(content)
    assert "a.parquet" in refusal(path) and "damaged" in refusal(path)


def test_spark_vectors(read, refusal, parquet):
    dense = {"type": 1, "values": [1.0, 2.0, 3.0]}
    sparse = {"type": 0, "size": 3, "indices": [2], "values": [5.0]}
    empty = sparse | {"indices": [], "values": []}
    found = read(
        parquet(label=[0, 1, 1, 0], features=pa.array([sparse, dense, None, empty], SPARK))
    )
    assert_array_equal(found.rows, [[0, 0, 5], [1, 2, 3], [NAN] * 3, [0, 0, 0]])
    assert "row 1" in refusal(parquet(features=pa.array([dense, sparse | {"size": 4}], SPARK)))
    assert "indices" in refusal(parquet(features=pa.array([sparse | {"indices": [3]}], SPARK)))

    hashed = [sparse | {"size": 1000, "indices": [place]} for place in (999, 7, 0)]
    found = read(parquet(features=pa.array(hashed, SPARK)))
    assert found.sparse
    assert_array_equal(found.rows, 5 * np.eye(1000)[[999, 7, 0]])


def test_vectors_that_are_stored_as_text(read, parquet):
    found = read(parquet(label=[0, 1, 0], vector=["[0.5, 1]", None, "[-2e3,4]"]))
    assert_array_equal(found.rows, [[0.5, 1], [NAN, NAN], [-2000, 4]])
    path = parquet(x=[1], y=[2], z=[3], size=["[640, 480]"])
    assert read(path).columns == ["x", "y", "z"]
    assert read(path, columns="size").rows.tolist() == [[640, 480]]


def test_hive_partitions_are_listed_and_may_be_named(read, refusal, tmp_path):
    table = pa.table({"x": [1.5, 2.5, 0.5], "year": [2020, 2021, 2021], "site": ["a", "a", "b"]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["year", "site"])
    assert "left out: year, site" in read(tmp_path).notes
    found = read(tmp_path, columns="year,x")
    assert found.rows.tolist() == [[2020, 1.5], [2021, 2.5], [2021, 0.5]]
    assert_array_equal(read(tmp_path, like=found.about).rows, found.rows)
    assert read(tmp_path, weights="year").weights.tolist() == [2020, 2021, 2021]
    assert "site=a" in refusal(tmp_path, columns="x,site")


def test_delta_lake_gives_its_live_rows(read, refusal, tmp_path):
    deltalake = pytest.importorskip("deltalake")
    folder = tmp_path / "my table"
    table = pa.table({"x": [4.0, 1.0, 3.0, 2.0], "site": ["a b", "a b", "c", "c"]})
    deltalake.write_deltalake(folder, table, partition_by=["site"])
    deltalake.DeltaTable(folder).delete("x = 1")
    for paths in [folder], [tmp_path], sorted(folder.glob("*/*.parquet")):
        assert sorted(read(*paths).rows.ravel()) == [2, 3, 4]
    (folder / "_delta_log" / f"{0:020}.json").write_text("not JSON")
    assert "Delta Lake" in refusal(folder)


def test_delta_lake_rows_that_are_only_marked_as_deleted(read, refusal, tmp_path):
    deltalake = pytest.importorskip("deltalake")
    table = pa.table({"x": np.arange(40.0)})
    deltalake.write_deltalake(
        tmp_path, table, configuration={"delta.enableDeletionVectors": "true"}
    )
    assert len(read(tmp_path).rows) == 40
    log = tmp_path / "_delta_log" / f"{0:020}.json"
    actions = list(map(json.loads, log.read_text().splitlines()))
    next(action["add"] for action in actions if "add" in action)["deletionVector"] = {
        "storageType": "i",
        "pathOrInlineDv": "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L",
        "sizeInBytes": 44,
        "cardinality": 6,
    }
    log.write_text("\n".join(map(json.dumps, actions)))
    assert "table with deletion vectors" in refusal(tmp_path)


def test_parts_without_an_ending(read, refusal, write, tmp_path):
    write("hive/_SUCCESS", ""), write("other/notes", "no data")
    for number in range(2):
        pq.write_table(pa.table({"x": [number / 2]}), tmp_path / f"hive/00000{number}_0")
    assert read(tmp_path / "hive").rows.tolist() == [[0], [0.5]]
    assert "no file with a known extension" in refusal(tmp_path / "other")
    write("other/a.feather", b"ARROW1\0\0")
    assert "Feather" in refusal(tmp_path / "other")


def test_no_damage_to_the_footer_ends_the_process(parquet):
    path = parquet(id=[1, 2, 3], x=pa.array([4, 5, 6], pa.uint8()))
    sound, n_refused = path.read_bytes(), 0
    footer = len(sound) - 8 - int.from_bytes(sound[-8:-4], "little")
    for place in range(footer, footer + 200):
        path.write_bytes(sound[:place] + bytes([sound[place] ^ 2]) + sound[place + 1 :])
        try:
            with open_input([path], InputOptions(), Group()) as source:
                source.read(0, source.n_samples), source.read_ids(0, source.n_samples)
        except InputError:
            n_refused += 1
    assert n_refused > 20


def test_integer_identifiers_with_a_null_become_text(read, parquet):
    assert read(parquet(id=[1, 2, None], x=[4, 5, 3])).ids == ["1", "2", ""]
