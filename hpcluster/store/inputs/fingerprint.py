"""A cheap digest of an input, which guards checkpoints."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

_WHOLE_BYTES = 1 << 24
_N_PROBES = 64
_PROBE_BYTES = 4096
_NANOSECONDS = 10**9


def fingerprints(files: list[Path], choices: object) -> tuple[str, str]:
    """The input's digest, and the one that release 0.1.0 gave it.

    They change when a file does, or the choices made in reading it, but not with its name. A
    small input is digested whole. Of a large one only probes are, so the times of modification
    must stand for the rest. They count in whole seconds, which is all that tar and scp keep.
    """
    current, former = (hashlib.sha256(repr(choices).encode()) for _ in range(2))
    stats = [path.stat() for path in files]
    whole = sum(stat.st_size for stat in stats) <= _WHOLE_BYTES
    n_probes, stride = _N_PROBES // len(files), -(-len(files) // _N_PROBES)
    for number, (path, stat) in enumerate(zip(files, stats, strict=True)):
        modified = 0 if whole else stat.st_mtime_ns
        current.update(f"{stat.st_size} {modified // _NANOSECONDS} ".encode())
        former.update(f"{stat.st_size} {modified} ".encode())
        if whole or n_probes:
            content = _digest(path) if whole else _probes(path, stat.st_size, n_probes)
            current.update(content)
            former.update(content)
        elif number % stride == 0:
            current.update(_probes(path, stat.st_size, 1))
    return current.hexdigest()[:32], former.hexdigest()[:32]


def fingerprint(files: list[Path], choices: object) -> str:
    return fingerprints(files, choices)[0]


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _probes(path: Path, size: int, count: int) -> bytes:
    with path.open("rb", buffering=0) as file:
        offsets = (size * probe // count for probe in range(count))
        return b"".join(os.pread(file.fileno(), _PROBE_BYTES, offset) for offset in offsets)
