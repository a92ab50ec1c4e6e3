"""Formats that are known but not read. Each is refused by name, with a way to convert it."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.reader import Head, Reader, Request


def refused(
    name: str,
    remedy: str,
    *signatures: bytes,
    recognizes: Callable[[Head], bool] | None = None,
    is_store: Callable[[Path], bool] | None = None,
) -> Reader:
    """A reader that only refuses."""

    def refuse(path: Path, request: Request) -> NoReturn:
        raise InputError(f"{path} is {name}; {remedy}")

    return Reader(
        name=name,
        open=refuse,
        signatures=signatures,
        recognizes=recognizes,
        is_store=is_store,
        has_datasets=True,
    )


def _by_pandas(call: str) -> str:
    return f"convert it with pandas.{call}.to_parquet('rows.parquet')"


def _by_numpy(array: str) -> str:
    return f"convert it with numpy.save('rows.npy', {array})"


def _starts(signature: bytes, *endings: str) -> Callable[[Head], bool]:
    """For a signature that is too short, or too common, to tell the format by itself."""
    return lambda head: head.data.startswith(signature) and head.ending in endings


def _holds(signature: bytes, offset: int) -> Callable[[Head], bool]:
    return lambda head: head.data.startswith(signature, offset)


def _is_binary_word2vec(head: Head) -> bool:
    return head.ending == ".bin" and bool(re.match(rb"\d+ \d+\n\S+ (?![-\d]\d*\.\d)", head.data))


def _is_pickle(head: Head) -> bool:
    return bool(re.match(rb"\x80[\x02-\x05]", head.data))


_ZIP = b"PK\x03\x04"
_EXCEL = "save the sheet as CSV, or " + _by_pandas("read_excel(FILE)")
_TORCH = _by_numpy("torch.load(FILE).float().numpy()")

READERS = [
    refused(
        "a workbook",
        _EXCEL,
        b"\xd0\xcf\x11\xe0",
        recognizes=_starts(_ZIP, ".xlsx", ".xlsm", ".ods"),
    ),
    refused(
        "a NumPy archive",
        "unzip it and name the .npy file; if it holds a sparse matrix, convert it with "
        "scipy.io.mmwrite('rows.mtx', scipy.sparse.load_npz(FILE))",
        recognizes=_starts(_ZIP, ".npz"),
    ),
    refused("a PyTorch file", _TORCH, recognizes=_starts(_ZIP, ".pt", ".pth")),
    refused("a zip archive or a workbook", "unzip it, or save its data as CSV", _ZIP),
    refused("a tar archive", "unpack it with tar -xf", recognizes=_holds(b"ustar", 257)),
    refused("a 7z archive", "unpack it with 7z x", b"7z\xbc\xaf\x27\x1c"),
    refused("a Python pickle", _by_pandas("read_pickle(FILE)"), recognizes=_is_pickle),
    refused(
        "a safetensors file",
        _by_numpy("safetensors.numpy.load_file(FILE)[NAME]"),
        recognizes=lambda head: head.ending == ".safetensors",
    ),
    refused(
        "binary word2vec",
        "convert it with gensim's KeyedVectors.load_word2vec_format(FILE, binary=True)"
        ".save_word2vec_format('words.txt')",
        recognizes=_is_binary_word2vec,
    ),
    refused("Arrow or Feather", _by_pandas("read_feather(FILE)"), b"ARROW1\0", b"FEA1\0"),
    refused(
        "an Arrow stream",
        "convert it with polars.read_ipc_stream(FILE).write_parquet('rows.parquet')",
        recognizes=_starts(b"\xff\xff\xff\xff", ".arrow", ".arrows"),
    ),
    refused("ORC", _by_pandas("read_orc(FILE)"), recognizes=_starts(b"ORC", ".orc")),
    refused(
        "Avro", "convert it with polars.read_avro(FILE).write_parquet('rows.parquet')", b"Obj\x01"
    ),
    refused(
        "an SQLite database",
        "export a table with sqlite3 -header -csv FILE 'SELECT * FROM name' > rows.csv",
        b"SQLite format 3\0",
    ),
    refused(
        "a DuckDB database",
        "export a table with duckdb FILE \"COPY name TO 'rows.parquet'\"",
        recognizes=lambda head: head.data.startswith(b"DUCK", 8) and b"\0" in head.data[:20],
    ),
    refused(
        "an R data file",
        "write its table from R with arrow::write_parquet(x, 'rows.parquet')",
        b"X\n\0\0\0",
        b"RDX2\n",
        b"RDX3\n",
    ),
    refused("a Stata file", _by_pandas("read_stata(FILE)"), b"<stata_dta>"),
    refused("an SPSS file", _by_pandas("read_spss(FILE)"), b"$FL2", b"$FL3"),
    refused(
        "a SAS file",
        _by_pandas("read_sas(FILE)"),
        b"HEADER RECORD*******LIB",
        recognizes=lambda head: head.ending == ".sas7bdat",
    ),
    refused("an older MATLAB file", "save it again with save(FILE, '-v7.3')", b"MATLAB 5.0"),
    refused("HDF4", "convert it with h4toh5 FILE", b"\x0e\x03\x13\x01"),
    refused(
        "GRIB",
        "convert it with grib_to_netcdf -k 3 -o field.nc FILE",
        recognizes=lambda head: bool(re.match(rb"(?s)GRIB...[\x01\x02]", head.data)),
    ),
    refused(
        "NIfTI",
        _by_numpy("nibabel.load(FILE).get_fdata()"),
        recognizes=lambda head: head.ending == ".nii",
    ),
    refused(
        "DICOM", _by_numpy("pydicom.dcmread(FILE).pixel_array"), recognizes=_starts(b"\0", ".dcm")
    ),
    refused(
        "flow cytometry data (FCS)",
        "convert it with fcsparser.parse(FILE)[1].to_parquet('rows.parquet')",
        b"FCS2.0  ",
        b"FCS3.0  ",
        b"FCS3.1  ",
        b"FCS3.2  ",
    ),
    refused(
        "a ROOT file",
        "convert it with uproot.open(FILE)[TREE].arrays(library='pd').to_parquet('rows.parquet')",
        b"root\0",
    ),
    refused("a PDF document", "turn it into text with pdftotext FILE", b"%PDF-"),
    refused(
        "a web page",
        "a download may have failed; fetch the data file again",
        recognizes=lambda head: bool(re.match(rb"(?i)\s*<(!doctype html|html[ >])", head.data)),
    ),
    refused("a Git LFS pointer", "fetch the data with git lfs pull", b"version https://git-lfs"),
    refused(
        "an Iceberg table",
        "write its live rows with polars.scan_iceberg(FOLDER).sink_parquet('rows.parquet')",
        is_store=lambda folder: any(folder.glob("metadata/*.metadata.json")),
    ),
    refused(
        "a Hudi table",
        "write its live rows from Spark, with "
        "spark.read.format('hudi').load(FOLDER).write.parquet('rows')",
        is_store=lambda folder: (folder / ".hoodie").is_dir(),
    ),
]
