"""The ranks of one job must all have been given the same command."""

from __future__ import annotations

import argparse
import os

from hpcluster.core.errors import InputError
from hpcluster.core.launcher import SWITCH
from hpcluster.core.parallel import Group
from hpcluster.core.wording import shortened

# These may suit each node, or follow from the rest.
_EACH_RANKS_OWN = {"n_threads", "memory", "scratch", "quiet", "typed", "run"}
_MOST_CHARACTERS = 200


def require_one_command(group: Group, arguments: argparse.Namespace) -> None:
    """Collective. Otherwise rank 0's command would run, and the others would be ignored."""
    if group.size == 1:
        return
    given = {name: repr(it) for name, it in vars(arguments).items() if name not in _EACH_RANKS_OWN}
    # One name can mean different files, in tasks that each have a folder of their own.
    files = [os.path.realpath(it) for it in vars(arguments).get("inputs", ()) if os.path.exists(it)]  # noqa: PTH110
    first_given, first_files, first_typed = group.broadcast((given, files, arguments.typed))
    with group.together():
        if arguments.typed != first_typed and given != first_given:
            _refuse(group, "was given", arguments.typed, first_typed)
        for mine, first in zip(files, first_files, strict=False):
            if len(files) == len(first_files) and not _is_one_file(mine, first):
                _refuse(group, "would read", mine, first)


def _is_one_file(mine: str, first: str) -> bool:
    """Nodes may mount one file in different places. Opening it reports a path that one lacks."""
    try:
        return os.path.samefile(mine, first)  # noqa: PTH121
    except OSError:
        return True


def _refuse(group: Group, verb: str, mine: str, first: str) -> None:
    mine, first = (shortened(it, _MOST_CHARACTERS) for it in (mine, first))
    raise InputError(
        f"the ranks work on one job, but rank 0 {verb} '{first}' and rank {group.rank} '{mine}'; "
        f"to run a separate job in each process, set {SWITCH}=0"
    )
