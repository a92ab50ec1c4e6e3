"""The limits that a container or a batch system sets through Linux's control groups.

They are only read. On other systems there are none.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

ROOT = Path("/")


def memory_limits(root: Path = ROOT) -> Iterator[int]:
    """Each limit on this process, in bytes."""
    for folder in _folders("memory", root):
        for name in "memory.max", "memory.high", "memory.limit_in_bytes":
            if (limit := text_of(folder / name).strip()).isdecimal():
                yield int(limit)


def processor_limits(root: Path = ROOT) -> Iterator[float]:
    """Each limit on this process, as the number of cores that it may keep busy."""
    for folder in _folders("cpu", root):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        match " ".join(text_of(folder / name) for name in names).split():
            case [quota, period] if quota.isdecimal():  # "max" and -1 mean no limit
                yield int(quota) / int(period)


def text_of(path: Path) -> str:
    """Empty if this system has no such file."""
    with suppress(OSError):
        return path.read_text()
    return ""


def _folders(controller: str, root: Path) -> Iterator[Path]:
    """A control group's limit binds its descendants; in a container only the top is visible."""
    for line in text_of(root / "proc/self/cgroup").splitlines():
        _, controllers, inner = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top = root / "sys/fs/cgroup" / (controller if controllers else "")
            own = Path(inner.lstrip("/"))
            yield from (top / folder for folder in (own, *own.parents))
