"""A cheap digest of an input, which guards checkpoints."""

from __future__ import annotations

import hashlib
from pathlib import Path

_WHOLE_BYTES = 1 << 24
_N_PROBES = 64
_PROBE_BYTES = 4096


def fingerprint(files: list[Path], choices: object) -> str:
    """Changes when a file does, or the choices made in reading it, but not with its name.

    A small input is digested whole. Of a large one only probes are, so the times of
    modification must stand for the rest.
    """
    digest = hashlib.sha256(repr(choices).encode())
    stats = [path.stat() for path in files]
    whole = sum(stat.st_size for stat in stats) <= _WHOLE_BYTES
    n_probes = _N_PROBES // len(files)
    for path, stat in zip(files, stats, strict=True):
        digest.update(f"{stat.st_size} {0 if whole else stat.st_mtime_ns} ".encode())
        if whole:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        elif n_probes:
            with path.open("rb", buffering=0) as file:
                for probe in range(n_probes):
                    file.seek(stat.st_size * probe // n_probes)
                    digest.update(file.read(_PROBE_BYTES))
    return digest.hexdigest()[:32]
