"""Options that several commands share.

One that is left out is absent from the namespace, so the options' own classes hold the defaults.
"""

from __future__ import annotations

import argparse
import dataclasses
from typing import Any, TypeVar

from hpcluster.options.fields import Options, declarations
from hpcluster.options.resources import Resources

T = TypeVar("T")


def section(parser: argparse.ArgumentParser, title: str) -> Any:
    for group in parser._action_groups:
        if group.title == title:
            return group
    return parser.add_argument_group(title, argument_default=argparse.SUPPRESS)


def add_options(parser: argparse.ArgumentParser, kind: type[Options], *names: str) -> None:
    """A flag for each of the class's options that declares its help, or for the named ones."""
    for name, declared in declarations(kind).items():
        if not declared.help or (names and name not in names):
            continue
        default = getattr(kind, name)
        how: dict[str, Any] = {"action": "store_false" if default else "store_true"}
        if not isinstance(default, bool):
            how = {"type": declared.parse, "metavar": declared.metavar, "choices": declared.choices}
        section(parser, declared.section).add_argument(
            *declared.flags or ["--" + name.replace("_", "-")],
            dest=name,
            help=declared.help.format(default=default),
            required=declared.required,
            **how,
        )


def build(kind: type[T], arguments: argparse.Namespace, **fallbacks: Any) -> T:
    """A dataclass of options, from those of its fields that the user gave."""
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    given = fallbacks | vars(arguments)
    return kind(**{name: given[name] for name in names if name in given})


def seconds(text: str) -> float:
    if not float(text) >= 0:
        raise argparse.ArgumentTypeError(f"{text} must be 0 or more seconds")
    return float(text)


def add_output(parser: argparse.ArgumentParser, what: str, required: bool = False) -> None:
    add = section(parser, "output").add_argument
    add("-o", "--output", metavar="PATH", default=None, required=required, help=what)
    add("--overwrite", action="store_true", default=False, help="replace an existing output")
    add_summary(parser)


def add_summary(parser: argparse.ArgumentParser) -> None:
    add = section(parser, "output").add_argument
    add("--json", action="store_true", default=False, help="print the summary as JSON")
    add("--quiet", action="store_true", default=False, help="print no progress")


def add_labels_output(parser: argparse.ArgumentParser) -> None:
    add_output(
        parser,
        "the result file, or only the labels as .csv, .tsv, .parquet, .nc, .zarr, .tif, .h5ad or "
        ".npy (default: STEM.COMMAND.h5 in the current folder)",
    )
    section(parser, "output").add_argument(
        "--no-sample",
        action="store_true",
        default=False,
        help="keep no sample of the rows in the result; its report then shows none",
    )


def add_result(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("result", metavar="RESULT", help="a result file of any algorithm")


def add_input(parser: argparse.ArgumentParser, nargs: str = "+") -> None:
    parser.add_argument(
        "inputs",
        metavar="INPUT",
        nargs=nargs,
        default=[],
        help="HDF5, .npy, a table, a sparse matrix, documents or an image; "
        "several part files, or a folder of them",
    )
    add = section(parser, "input").add_argument
    add("--columns", metavar="A,B", help="columns by name or number (default: the numeric ones)")
    add("--exclude", metavar="A,B", help="columns to leave out")
    add("--weights", metavar="NAME", help="a dataset, column or .npy file of row weights")
    add("--ids", metavar="NAME", help="the column of identifiers (default: found by its name)")
    add("--feature-axis", metavar="AXIS", help="which axis of an array holds the features")
    add("--text-field", metavar="NAME", help="the field of JSON lines to read (default: text)")
    add_reading(parser)


def add_reading(parser: argparse.ArgumentParser) -> None:
    """The options that say how an input is stored, and choose nothing from it."""
    add = section(parser, "input").add_argument
    add("--dataset", metavar="PATH", help="the matrix in the file (default: the obvious one)")
    add("--na-values", metavar="A,B", help="further values that mean 'missing'")
    add("--delimiter", metavar="CHAR", help="of a text table (default: found)")
    add("--decimal", metavar="CHAR", help="the decimal mark of a text table (default: found)")
    add("--header", metavar="LINE", help="the header's line, from 1, or 'none' (default: found)")
    add("--encoding", metavar="NAME", help="of a text file")
    section(parser, "resources").add_argument(
        "--scratch", metavar="DIR", help="for temporary files (default: beside the output)"
    )


def add_memory(parser: argparse.ArgumentParser) -> None:
    add_options(parser, Resources, "memory")


def add_mask(parser: argparse.ArgumentParser) -> None:
    section(parser, "input").add_argument(
        "--mask",
        metavar="NAME",
        help="a dataset, column or .npy file; rows where it is 0 or missing are labelled -1",
    )


def add_column_weights(parser: argparse.ArgumentParser) -> None:
    section(parser, "input").add_argument(
        "--column-weights",
        metavar="NAME",
        help="a dataset, a .npy file or 'cos(lat)': a weight on each column's squared difference",
    )


def add_resources(parser: argparse.ArgumentParser) -> None:
    """For every command that holds a shard."""
    add_options(parser, Resources)
    group = section(parser, "resources")
    group.add_argument(
        "--checkpoint-every",
        type=seconds,
        metavar="SECONDS",
        default=300.0,
        help="how often to write OUTPUT.checkpoint, from which the same command resumes; "
        "0 is at every chance (default: 300, and on SIGUSR1, SIGTERM or Ctrl-C)",
    )
    group.add_argument(
        "--dry-run",
        action="store_true",
        default=False,
        help="show the ranks, the input and the memory plan, and stop",
    )
