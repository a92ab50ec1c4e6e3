"""`hpcluster NAME` and `python -m hpcluster.NAME`: read the arguments, and end with a status."""

from __future__ import annotations

import argparse
import gc
import importlib
import os
import re
import shlex
import signal
import sys
import time
from collections.abc import Sequence
from typing import Any, NoReturn

import hpcluster
from hpcluster.algorithms import ALGORITHMS
from hpcluster.cli.signals import Signals
from hpcluster.core.errors import InputError
from hpcluster.core.launcher import launcher_rank

# Beside one for each algorithm. Each is a module in commands/, with a docstring, USAGE, EXAMPLES,
# add_arguments(parser) and run(job).
COMMANDS = {
    "predict": "label new rows with a saved result",
    "report": "make one self-contained page about a result",
    "export": "write a result's labels or centres as a table, a map, AnnData or .npy",
    "members": "list each cluster's nearest rows, a random draw, or all its rows",
    "compare": "score a result against another, or against known classes",
    "convert": "turn any readable input into plain HDF5",
    "generate": "write test data whose clusters are known",
    "check": "test this installation under the site's launcher, and compile the kernels",
    "speedup": "plot the times of one command on several numbers of ranks",
}
_EXAMPLES = """\
hpcluster kmeans                                    cluster a generated sample
hpcluster kmeans customers.csv -k 5 --scale standard
mpirun -n 16 hpcluster clubs points.h5
hpcluster report points.clubs.h5 -o report.html
hpcluster kmeans --help                             a command's options
"""
_BLAS_THREADS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class _Parser(argparse.ArgumentParser):
    """Every rank reads the arguments, and only the first may speak."""

    def __init__(self, prog: str, description: str | None, examples: str, usage: str) -> None:
        super().__init__(
            prog,
            usage=f"%(prog)s {usage}",
            description=description,
            epilog="examples:\n" + "".join(f"  {line}\n" for line in examples.splitlines()),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self._negative_number_matcher = re.compile(r"-\.?\d")  # as in --na-values -200,-1e9
        self.add_argument(
            "--version", action="version", version=f"hpcluster {hpcluster.__version__}"
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")

    def _print_message(self, message: str, file: object = None) -> None:
        if launcher_rank() == 0:
            sys.stdout.write(message)


def _choose_command(words: Sequence[str]) -> str:
    commands = {name: it.summary for name, it in ALGORITHMS.items()} | COMMANDS
    listed = "".join(f"  {name:<10}{job}\n" for name, job in commands.items())
    description = f"{hpcluster.__doc__}\n\ncommands:\n{listed}"
    parser = _Parser("hpcluster", description, _EXAMPLES, "COMMAND [arguments]")
    parser.add_argument("COMMAND", choices=commands, help=argparse.SUPPRESS)
    return parser.parse_args(words[:1] or ["--help"]).COMMAND


def parse(words: Sequence[str]) -> argparse.Namespace:
    """The arguments, with the command's `run`."""
    name = _choose_command(words)
    command: Any
    if name in ALGORITHMS:
        from hpcluster.cli.commands.fit import FitCommand

        command = FitCommand(ALGORITHMS[name])
    else:
        command = importlib.import_module(f"hpcluster.cli.commands.{name}")
    parser = _Parser(f"hpcluster {name}", command.__doc__, command.EXAMPLES, command.USAGE)
    command.add_arguments(parser)
    parser.set_defaults(command=name, run=command.run, typed=shlex.join(["hpcluster", *words]))
    return parser.parse_intermixed_args(words[1:])


def run(words: Sequence[str], owns_process: bool = False) -> int:
    """Run a command in this process. Returns its exit status."""
    started = time.perf_counter()
    arguments: argparse.Namespace | InputError
    try:
        arguments = parse(words)
    except InputError as refusal:
        arguments = refusal
    signals = Signals(owns_process)
    with signals.caught():  # before the slow imports
        from hpcluster.cli.job import execute

        return execute(arguments, started, signals)


def main(*command: str) -> NoReturn:
    """The whole process."""
    # Threads are ours to share out, and LAPACK's bits would depend on their number.
    os.environ.update(dict.fromkeys(_BLAS_THREADS, "1"))
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # a time limit's warning must never kill
    gc.set_threshold(200_000)  # imports make many objects and no garbage
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status: str | int | None
    try:
        status = run([*command, *sys.argv[1:]], owns_process=True)
    except SystemExit as ended:  # after --help or --version
        status = ended.code
    # Collecting at exit takes longer than a small job. But an error's traceback may hold HDF5
    # objects, and that library crashes if they outlive the interpreter.
    if status == 0:
        gc.freeze()
    sys.exit(status)
