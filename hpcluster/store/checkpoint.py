"""The checkpoint file, as docs/checkpoints.md describes it. It holds nothing per rank."""

from __future__ import annotations

import hashlib
import json
import os
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from hpcluster.core.errors import InputError
from hpcluster.core.monitor import State
from hpcluster.core.spool import Spool
from hpcluster.store.outputs.output import Output, disk_errors

FORMAT_VERSION = 1
_MANIFEST = "manifest.json"
_KINDS = {"array": np.ndarray, "scalar": np.generic, "rows": Spool}  # of what lies in a member
_DIGEST_LENGTH = 64
_PIECE_BYTES = 1 << 20
AFRESH = "delete it to start afresh"


class Checkpoint(NamedTuple):
    identity: dict[str, Any]  # all that decides the answer, as JSON holds it
    states: dict[str, State]  # by key; see `Journal`


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """The file at `path` is the earlier checkpoint or this one, whatever happens."""
    arrays: list[np.ndarray | Spool] = []

    def set_aside(value: Any) -> Any:
        if not isinstance(value, tuple(_KINDS.values())):
            return value
        arrays.append(value if isinstance(value, Spool) else np.asarray(value))
        kind = next(name for name, it in _KINDS.items() if isinstance(value, it))
        return {kind: f"{len(arrays) - 1}.npy"}

    states = {
        key: {name: set_aside(value) for name, value in state.items()}
        for key, state in checkpoint.states.items()
    }
    manifest = {"format_version": FORMAT_VERSION, "identity": checkpoint.identity, "states": states}
    with (
        Output(path, overwrite=True).writing() as partial,
        disk_errors(path),
        partial.open("w+b") as file,
    ):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_MANIFEST, json.dumps(manifest))
            for number, array in enumerate(arrays):
                with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                    _write_member(member, array)
            archive.comment = bytes(_DIGEST_LENGTH)
        digest = _digest(file)
        file.seek(-_DIGEST_LENGTH, os.SEEK_END)
        file.write(digest)


def _write_member(member: IO[bytes], array: np.ndarray | Spool) -> None:
    if isinstance(array, np.ndarray):
        return np.lib.format.write_array(member, array, allow_pickle=False)
    header = {"descr": array.dtype.str, "fortran_order": False, "shape": (array.size,)}
    np.lib.format.write_array_header_1_0(member, header)
    for piece in array.pieces():
        member.write(piece.data)


def _read_spool(member: IO[bytes], folder: Path) -> Spool:
    np.lib.format.read_magic(member)
    np.lib.format.read_array_header_1_0(member)
    spool = Spool(folder)
    while piece := member.read(_PIECE_BYTES):
        spool.append(np.frombuffer(piece, spool.dtype))
    return spool


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        with path.open("rb") as file:
            if _digest(file) != file.read():
                raise InputError(f"the checkpoint {path} is damaged, or is none; {AFRESH}")
            with zipfile.ZipFile(file) as archive:
                return _read_archive(path, archive)
    except OSError as error:
        raise InputError(f"cannot read the checkpoint {path}: {error.strerror}") from error


def _read_archive(path: Path, archive: zipfile.ZipFile) -> Checkpoint:
    manifest = json.loads(archive.read(_MANIFEST))
    if (version := manifest["format_version"]) != FORMAT_VERSION:
        raise InputError(
            f"the checkpoint {path} has format version {version}, and this hpcluster reads "
            f"{FORMAT_VERSION}; resume with the version that wrote it, or {AFRESH}"
        )

    def restore(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        ((kind, name),) = value.items()
        with archive.open(name) as member:
            if _KINDS[kind] is Spool:
                return _read_spool(member, path.parent)
            array = np.lib.format.read_array(member)
        return array if kind == "array" else array[()]

    states = {
        key: {name: restore(value) for name, value in state.items()}
        for key, state in manifest["states"].items()
    }
    return Checkpoint(manifest["identity"], states)


def _digest(file: IO[bytes]) -> bytes:
    """Of all but the file's last bytes, which are its place. The file is left at them."""
    digest, left = hashlib.sha256(), file.seek(0, os.SEEK_END) - _DIGEST_LENGTH
    file.seek(0)
    for done in range(0, left, _PIECE_BYTES):
        digest.update(file.read(min(_PIECE_BYTES, left - done)))
    return digest.hexdigest().encode()
