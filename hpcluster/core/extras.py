"""Optional libraries, and the command that installs each."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from hpcluster.core.errors import InputError

_EXTRAS = {
    "compression": "hdf5plugin",
    "images": "pillow",
    "report": "matplotlib jinja2",
    "tables": "pyarrow clevercsv chardet",
}


def require(module: str, extra: str, purpose: str) -> Any:
    """The module, or an error that says how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module.partition('.')[0]}, which cannot be imported; run: "
            f'pip install {_EXTRAS[extra]} (or, in hpcluster\'s folder, pip install ".[{extra}]")'
        ) from error
