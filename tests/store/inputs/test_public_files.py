"""Real files read to the shapes and sums that their formats' own libraries give."""

import json

import numpy as np
import pytest

PARQUET_COLUMNS = "id,tinyint_col,smallint_col,int_col,bigint_col,float_col,double_col,year,month"
# In the order of expected.json.
OPTIONS = [
    {},
    {"dataset": "raw/X"},
    {"dataset": "obsm/X_pca"},
    {},
    {"dataset": "layers/csc_counts"},
    {},
    {"dataset": "Res/HRV/TimeVar/tvPSD"},
    {"dataset": "HT"},
    {},
    {},
    {"dataset": "PartType1/Coordinates"},
    {"dataset": "PartType0/Coordinates"},
    {"columns": PARQUET_COLUMNS},
    *[{}] * 7,
]


@pytest.mark.parametrize("case", range(len(OPTIONS)))
def test_formats(read, shared_data, case):
    expected = json.loads((shared_data / "formats/expected.json").read_text())[case]
    found = read(shared_data / "formats" / expected["file"], **OPTIONS[case])
    shape = [*(found.about.image_shape or found.rows.shape[:1]), found.rows.shape[1]]
    assert shape == expected["shape"]
    assert np.isnan(found.rows).sum() == expected["missing"]
    assert np.nansum(found.rows) == pytest.approx(expected["sum"], rel=1e-12, abs=1e-9)
    assert np.nansum(abs(found.rows)) == pytest.approx(expected["abs_sum"], rel=1e-12)


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("uci/glass.data", {"delimiter": ",", "usecols": range(1, 11)}),  # column 0 counts the rows
        ("uci/abalone.data", {"delimiter": ",", "usecols": range(1, 9)}),
        ("uci/Aggregation.txt", {}),
        ("battery/sipu/s1.data.gz", {}),
        ("battery/uci/wdbc.data.gz", {}),
        ("battery/wut/x1.data.gz", {}),
    ],
)
def test_tables(read, shared_data, name, how):
    np.testing.assert_array_equal(
        read(shared_data / name).rows, np.loadtxt(shared_data / name, **how)
    )
