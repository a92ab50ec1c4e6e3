"""List the files of an input, and find the reader of each."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.columns import shortened
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.reader import Head, Reader
from hpcluster.store.inputs.registry import DEFAULT, READERS
from hpcluster.store.inputs.text import COMPRESSED_SUFFIXES, encoding_of, ending_of, natural_key

_MAX_INCIDENTAL_FILES = 3


def list_files(paths: Sequence[Path | str]) -> tuple[list[Path], set[Path]]:
    """The files named, and those in the folders named, in natural order (2 before 10).

    The set has what else those folders hold, but for hidden files and results.
    A folder that is one input, such as a Zarr store, stands in the list as a file does.
    """
    files: list[Path] = []
    others: set[Path] = set()
    for path in map(Path, paths):
        if path.is_dir() and not _reader_of_store(path):
            entries = list(_candidates(path))
            files += (chosen := _files_among(entries, path))
            others |= {it for _, it in entries if it.name[0] != "_"} - set(chosen)
        elif path.is_dir() or path.is_file():
            files.append(path)
        elif path.exists():
            raise InputError(f"{path} is a pipe or a device; save its data to a file first")
        else:
            raise InputError(f"{path} does not exist")
    return files, others


def reader_of(path: Path, options: InputOptions) -> Reader | None:
    """By content, where that tells. None for a file with nothing in it."""
    if path.is_dir():
        return _reader_of_store(path)
    # Binary formats are tried on the stored bytes first, which loads no decompressor.
    stored, head = Head(path, options.encoding, decompressed=False), Head(path, options.encoding)
    named = _reader_named_by(path)
    if not stored.data:
        return None
    named_binary = named if named and not named.text else None
    if named_binary and path.suffix.lower() in COMPRESSED_SUFFIXES:
        raise InputError(f"{path} is compressed as a whole; decompress it first")
    for start in stored, head:
        if found := next((item for item in READERS if not item.text and item.matches(start)), None):
            return found
    if named_binary:
        raise InputError(
            f"{path} is not {named_binary.name}, although its name says so; "
            "copy it again, or give it the extension of its real format"
        )
    if _is_binary(head):
        raise InputError(
            f"{path} is neither text nor a binary format that can be read; "
            "save it as HDF5, .npy, Parquet or CSV"
        )
    if not head.text.strip():
        return None
    candidates = [item for item in READERS if item.text and item is not DEFAULT and not item.claims]
    candidates.sort(key=lambda item: item is not named)
    return next((item for item in candidates if item.matches(head)), DEFAULT)


def _is_binary(head: Head) -> bool:
    """Whether there are many control characters. Text in UTF-16 or UTF-32 is full of NULs."""
    wide = b"\0" in "a".encode(encoding_of(head.path, head.encoding))
    sample = head.text.encode() if wide else head.data
    return len(re.findall(b"[\0-\x08\x0e-\x1a]", sample)) > 2 + len(sample) // 25


def _reader_of_store(folder: Path) -> Reader | None:
    return next((item for item in READERS if item.is_store and item.is_store(folder)), None)


def _reader_named_by(path: Path) -> Reader | None:
    ending = ending_of(path)
    return next((item for item in READERS if ending in item.endings), None)


def _candidates(folder: Path) -> Iterator[tuple[Reader | None, Path]]:
    for named, path in _walk(folder):
        if not (named and named.ignores and named.ignores(path)):
            yield named, path


def _files_among(entries: list[tuple[Reader | None, Path]], folder: Path) -> list[Path]:
    found: dict[Reader, list[Path]] = {}
    unnamed = []
    for named, path in entries:
        if named is None:
            unnamed.append(path)
        else:
            found.setdefault(named, []).append(path)
    for reader in [item for item in READERS if item.incidental and item in found]:
        counts = [len(paths) for other, paths in found.items() if other is not reader]
        if counts and len(found[reader]) <= max(_MAX_INCIDENTAL_FILES, *counts):
            del found[reader]
    if not found:
        # Hive and Athena give their parts no ending. A format that is not read is named later.
        parts = (path for path in unnamed if path.name[0] != "_" and not path.is_dir())
        unnamed = sorted(parts, key=natural_key)
        if unnamed and unnamed[0].is_file():
            first = Head(unnamed[0], None, decompressed=False)
            if any(item.matches(first) for item in READERS if not item.text):
                return unnamed
        raise InputError(
            f"the folder {folder} holds no file with a known extension; name the files"
        )
    if len(found) > 1:
        examples = shortened([f"{paths[0].name} ({item.name})" for item, paths in found.items()])
        raise InputError(
            f"the folder {folder} holds files of several formats, such as {examples}; "
            "name the ones to read, with a pattern such as *.h5"
        )
    return sorted(*found.values(), key=natural_key)


def _walk(folder: Path) -> Iterator[tuple[Reader | None, Path]]:
    """The visible files and stores, each with the reader that its name suggests."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot list {error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        visible = [name for name in folders if name[0] not in "._"]
        folders.clear()
        for name in visible:
            if reader := _reader_of_store(Path(parent, name)):
                yield reader, Path(parent, name)
            elif Path(parent, name).is_symlink():  # it is not followed, and may lead in a circle
                yield None, Path(parent, name)
            else:
                folders.append(name)
        for path in (Path(parent, name) for name in names if name[0] != "."):
            yield _reader_named_by(path), path
