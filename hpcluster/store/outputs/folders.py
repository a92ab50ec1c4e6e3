"""What the ranks can do with a folder together."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from hpcluster.core.locks import Outcome, try_lock
from hpcluster.core.parallel import Group
from hpcluster.store.outputs.output import create_temporary, system_cause


class Folder(NamedTuple):
    failure: str | None  # why rank 0 cannot write there
    n_blind: int = 0  # the ranks that do not see what rank 0 writes
    has_locks: bool = False
    n_unlocked: int = 0  # the ranks that rank 0's lock does not keep out

    @property
    def is_shared(self) -> bool:
        return not self.failure and not self.n_blind


def probe_folder(folder: Path, group: Group) -> Folder:
    """Collective. Rank 0 makes and locks a file in its `folder`, and the others look for it."""
    with ExitStack() as cleanup:

        def make() -> tuple[Path, Outcome] | str:
            try:
                path = create_temporary(folder.absolute(), ".hpcluster-probe.", cleanup)
                return path, try_lock(cleanup.enter_context(path.open("r+b")))
            except OSError as error:
                return system_cause(error) or str(error)

        if isinstance(made := group.on_root(make), str):
            return Folder(made)
        path, at_root = made
        mine = Outcome.BUSY if group.rank == 0 else None
        if group.rank:
            with suppress(OSError), path.open("r+b") as file:
                mine = try_lock(file)
        n_unlocked = group.total(mine not in (None, Outcome.BUSY))
        return Folder(None, group.total(mine is None), at_root is Outcome.LOCKED, n_unlocked)


def shared_folder(group: Group, wanted: Path, fallback: Path) -> Path | None:
    """Collective. `wanted`, unless some ranks cannot see it; then `fallback`, if all can."""
    if group.size == 1 or not probe_folder(wanted, group).n_blind:
        return wanted
    return fallback.absolute() if probe_folder(fallback, group).is_shared else None
