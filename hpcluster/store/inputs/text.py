"""Text files, compressed or not."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from hpcluster.core.errors import InputError
from hpcluster.core.extras import require

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_ENCODING_SAMPLE_BYTES = 1 << 17


def ending_of(path: Path) -> str:
    """In lower case, and without that of any compression."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in COMPRESSED_SUFFIXES else suffix


def natural_key(path: Path) -> tuple[list, str]:
    """For sorting names so that 2 comes before 10."""
    pieces = re.split(r"([0-9]+)", str(path).casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], str(path)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, decompressed."""
    try:
        with path.open("rb") as file:
            head = file.peek(8)
            opener = next((_OPENERS[magic] for magic in _OPENERS if head.startswith(magic)), None)
            yield file if opener is None else opener(file)
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is cut short or damaged ({error}); copy it again") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error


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
def open_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    """Lines end in a line feed, however the file ends them."""
    with open_bytes(path) as file:
        yield io.TextIOWrapper(file, encoding_of(path, encoding), errors="replace")
