"""Text files, compressed or not."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from hpcluster.core.errors import InputError, Stopped
from hpcluster.core.extras import require

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_ENCODING_SAMPLE_BYTES = 1 << 17
_EXPANSION_SAMPLE_BYTES = 1 << 22


def ending_of(path: Path) -> str:
    """In lower case, and without that of any compression."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in COMPRESSED_SUFFIXES else suffix


def natural_key(path: Path) -> tuple[list, str]:
    """For sorting names so that 2 comes before 10."""
    pieces = re.split(r"([0-9]+)", str(path).casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], str(path)


class _Content(io.RawIOBase):
    """Names the file when it cannot be read. Each decompressor has exceptions of its own."""

    def __init__(self, file: Any, path: Path) -> None:
        self._file, self._path = file, path

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._file.readinto(buffer)
        except (Stopped, MemoryError):
            raise
        except Exception as error:
            raise InputError(
                f"{self._path} is cut short or damaged ({error}); copy it again"
            ) from error


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, decompressed."""
    with _stored(path) as stored, _content_of(stored, path) as content:
        yield content


def _stored(path: Path) -> IO[bytes]:
    try:
        # A file without a name is judged by its content: browsers unpack x.gz and keep the name.
        return os.fdopen(os.open(path, os.O_RDONLY), "rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


@contextmanager
def _content_of(stored: IO[bytes], path: Path) -> Iterator[IO[bytes]]:
    from xopen import xopen

    with xopen(stored, "rb", threads=0) as file:
        yield io.BufferedReader(_Content(file, path))


def expansion_of(path: Path) -> float:
    """About how many bytes of content a stored byte holds, judged by the file's start."""
    if path.suffix.lower() not in COMPRESSED_SUFFIXES:
        return 1.0
    with _stored(path) as stored, _content_of(stored, path) as content:
        return len(content.read(_EXPANSION_SAMPLE_BYTES)) / max(stored.tell(), 1)


def content_bytes(files: list[Path]) -> int:
    """An estimate, for showing progress."""
    return int(sum(path.stat().st_size for path in files) * expansion_of(files[0]))


def encoding_of(path: Path, given: str | None) -> str:
    if given is not None:
        return given
    with open_bytes(path) as file:
        head = file.read(_ENCODING_SAMPLE_BYTES)
    if head.isascii():
        return "utf-8"
    chardet = require("chardet", "tables", f"finding the encoding of {path}")
    return chardet.detect(head, encoding_era=chardet.EncodingEra.MODERN_WEB)["encoding"] or "utf-8"


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """A section that decodes bytes of this file. No byte is ever replaced or dropped."""
    try:
        yield
    except UnicodeError as error:
        context = ""
        if isinstance(error, UnicodeDecodeError):
            near = error.object[max(0, error.start - 20) : error.end + 20]
            context = f" in {error.encoding}, near {repr(near)[1:]}"
        raise InputError(
            f"{path} holds bytes that are not text{context}; name its encoding, as with "
            "--encoding cp1252"
        ) from error


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    """Lines end in a line feed, however the file ends them."""
    with open_bytes(path) as file, decoding(path):
        yield io.TextIOWrapper(file, encoding_of(path, encoding))
