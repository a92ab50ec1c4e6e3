"""List the files of an input, and tell their formats."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from enum import Enum
from pathlib import Path

import h5py

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.columns import shortened
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.text import COMPRESSED_SUFFIXES, open_bytes, open_text
from hpcluster.store.results import is_result


class Format(Enum):
    HDF5 = "HDF5"
    NPY = ".npy"
    VECS = "fvecs"
    PARQUET = "Parquet"
    IMAGE = "an image"
    TABLE = "a table"
    SVMLIGHT = "svmlight"
    TERMS = "weighted terms"
    JSON_LINES = "JSON lines"
    TEXT = "a document"


_SUFFIXES = {
    f".{suffix}": kind
    for kind, suffixes in {
        Format.HDF5: "h5 hdf5 hdf he5 h5ad nc nc4 mat",
        Format.NPY: "npy",
        Format.VECS: "fvecs ivecs bvecs",
        Format.PARQUET: "parquet parq pq",
        Format.TABLE: "csv tsv tab data dat",
        Format.SVMLIGHT: "svm svmlight libsvm",
        Format.JSON_LINES: "jsonl ndjson",
        Format.TEXT: "txt",
        Format.IMAGE: "png jpg jpeg tif tiff bmp gif webp ppm pgm",
    }.items()
    for suffix in suffixes.split()
}
_SIGNATURES = {
    b"\x93NUMPY": Format.NPY,
    b"PAR1\x15": Format.PARQUET,
    b"\x89PNG": Format.IMAGE,
    b"\xff\xd8\xff": Format.IMAGE,
}
_UNREAD = {
    b"PK\x03\x04": "a zip archive, such as a workbook or .npz; save the data as CSV or .npy",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    b"MATLAB 5.0": "an older MATLAB file; save it again with -v7.3",
    b"CDF\x01": "netCDF 3; convert it with nccopy -k nc4",
    b"CDF\x02": "netCDF 3; convert it with nccopy -k nc4",
    b"CDF\x05": "netCDF 3; convert it with nccopy -k nc4",
    b"\x0e\x03\x13\x01": "HDF4; convert it with h4toh5",
    b"%%MatrixMarket": "a Matrix Market file; save it as AnnData or svmlight",
    b"version https://git-lfs": "a Git LFS pointer; fetch the data with git lfs pull",
}
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SVMLIGHT_LINE = re.compile(r"(?:[-+.,\deE]+)?(?:\s+qid:\S+)?(?:\s+\d+:[-+.\w]+)+\s*(?:#.*)?")
_TERMS_LINE = re.compile(r"[^,]*(?:,[^,:\s]+:[-+.\deE]+)+")
_CLOCK = re.compile(r",[-/\dT]+:\d\d(?=,|$)")
_SAMPLE_CHARACTERS = 1 << 16


def suffix_of(path: Path) -> str:
    """In lower case, and without that of any compression."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in COMPRESSED_SUFFIXES else suffix


def list_files(paths: Sequence[Path | str]) -> list[Path]:
    """The files named, and those in the folders named, in natural order (2 before 10)."""
    files = []
    for path in map(Path, paths):
        if path.is_dir():
            files += _files_in(path)
        elif path.is_file():
            files.append(path)
        elif path.exists():
            raise InputError(f"{path} is a pipe or a device; save its data to a file first")
        else:
            raise InputError(f"{path} does not exist")
    return files


def _files_in(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"cannot list {error.filename}: {error.strerror}")

    kinds: dict[Format, list[Path]] = {}
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if name[0] not in "._"]
        for path in (Path(parent, name) for name in names if name[0] != "."):
            kind = _SUFFIXES.get(suffix_of(path))
            if kind is not None and not (kind is Format.HDF5 and is_result(path)):
                kinds.setdefault(kind, []).append(path)
    for incidental in (Format.IMAGE, Format.TEXT):  # plots and notes that lie beside the data
        if len(kinds) > 1 and len(kinds.get(incidental, ())) <= max(
            3, *(len(paths) for kind, paths in kinds.items() if kind is not incidental)
        ):
            kinds.pop(incidental, None)
    if not kinds:
        raise InputError(
            f"the folder {folder} holds no file with a known extension; name the files"
        )
    if len(kinds) > 1:
        found = shortened([f"{paths[0].name} ({kind.value})" for kind, paths in kinds.items()])
        raise InputError(
            f"the folder {folder} holds files of several formats, such as {found}; "
            "name the ones to read, with a pattern such as *.h5"
        )
    return sorted(*kinds.values(), key=_natural_key)


def _natural_key(path: Path) -> tuple[list, str]:
    pieces = re.split(r"([0-9]+)", str(path).casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], str(path)


def format_of(path: Path, options: InputOptions) -> Format | None:
    """By content, where that tells. None for a file with nothing in it."""
    named = _SUFFIXES.get(suffix_of(path))
    with open_bytes(path) as file:
        head = file.read(_SAMPLE_CHARACTERS)
    if not head:
        return None
    if named in (Format.HDF5, Format.NPY, Format.VECS, Format.PARQUET, Format.IMAGE) and (
        path.suffix.lower() in COMPRESSED_SUFFIXES
    ):
        raise InputError(f"{path} is compressed as a whole; decompress it first")
    if named is Format.VECS:
        return named
    if any(head.startswith(_HDF5_SIGNATURE, at) for at in (0, *(512 << n for n in range(7)))):
        return Format.HDF5
    for signature, kind in _SIGNATURES.items():
        if head.startswith(signature):
            return kind
    for signature, what in _UNREAD.items():
        if head.startswith(signature):
            raise InputError(f"{path} is {what}")
    if named is Format.IMAGE or (named is Format.HDF5 and h5py.is_hdf5(path)):
        return named
    if named in (Format.HDF5, Format.NPY, Format.PARQUET):
        raise InputError(
            f"{path} is not {named.value}, although its name says so; "
            "copy it again, or give it the extension of its real format"
        )
    return _text_format(path, named, options)


def _text_format(path: Path, named: Format | None, options: InputOptions) -> Format | None:
    with open_text(path, options.encoding) as file:
        sample = file.read(_SAMPLE_CHARACTERS)
    if len(re.findall("[\0-\x08\x0e-\x1a]", sample)) > 2 + len(sample) // 25:
        raise InputError(
            f"{path} is neither text nor a binary format that can be read; "
            "save it as HDF5, .npy, Parquet or CSV"
        )
    if not sample.strip():
        return None
    if named in (Format.SVMLIGHT, Format.JSON_LINES):
        return named
    if re.match(r'\s*\[?\s*\{\s*"', sample):
        return Format.JSON_LINES
    lines = [line for line in sample.splitlines() if line.strip() and line[0] != "#"][:10]
    if len(sample) == _SAMPLE_CHARACTERS and lines:
        lines[-1] = re.sub(r"[\s,][^\s,]{0,99}$", "", lines[-1])  # its last entry may be cut
    if 2 * sum(bool(_SVMLIGHT_LINE.fullmatch(line)) for line in lines) > len(lines):
        return Format.SVMLIGHT
    lines = [_CLOCK.sub("", line.strip()) for line in lines]
    if 2 * sum(bool(_TERMS_LINE.fullmatch(line)) for line in lines) > len(lines):
        return Format.TERMS
    return Format.TABLE


def are_documents(files: list[Path], options: InputOptions, alone: bool) -> bool:
    """Whether these are .txt files of prose. One by itself is a table, unless `alone` allows."""
    if any(suffix_of(path) != ".txt" for path in files) or (len(files) == 1 and not alone):
        return False
    n_digits = n_letters = 0
    for path in files[:: 1 + len(files) // 8]:
        with open_text(path, options.encoding) as file:
            sample = file.read(4096)
        n_digits += sum(map(str.isdigit, sample))
        n_letters += sum(map(str.isalpha, sample))
    return n_letters > 2 * n_digits and not (options.columns or options.delimiter)
