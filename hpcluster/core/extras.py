"""Optional libraries, and the command that installs each."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from hpcluster.core.errors import InputError

# What each extra installs, where that is not just the library that was asked for.
_EXTRAS = {
    "compression": "hdf5plugin",
    "delta": "deltalake pyarrow",
    "images": "pillow tifffile imagecodecs",
    "report": "matplotlib jinja2",
    "tables": "pyarrow clevercsv chardet liac-arff",
}


def require(module: str, extra: str, purpose: str) -> Any:
    """The module, or an error that says how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        library = module.partition(".")[0]
        raise InputError(
            f"{purpose} needs {library}, which cannot be imported; run: pip install "
            f'{_EXTRAS.get(extra, library)} (or, in hpcluster\'s folder, pip install ".[{extra}]")'
        ) from error
