"""docs/api.md lists every public name, with its true parameters and defaults, and nothing else."""

import inspect
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hpcluster

TEXT = (Path(__file__).resolve().parents[2] / "docs/api.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^## `?([^`\n]+)`?\n(.*?)(?=^## |\Z)", TEXT, re.MULTILINE | re.DOTALL))
ESTIMATORS = [name for name in hpcluster.__all__ if inspect.isclass(getattr(hpcluster, name))]
ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["x", "y"])


def listed(heading, *sections):
    """The first two cells of each row, in the tables with this first heading."""
    text = "".join(SECTIONS[name] for name in sections)
    tables = re.findall(rf"^\| {heading} \|.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    return dict(re.findall(r"^\| `(.+?)` \| `?(.*?)`? \|", "".join(tables), re.MULTILINE))


def as_called(name, function):
    parameters = inspect.signature(function).parameters.values()
    plain = [it.replace(annotation=it.empty) for it in parameters if it.name != "self"]
    return f"{name}{inspect.Signature(plain)}"


def test_every_public_name_has_a_section():
    assert set(SECTIONS) == {"All estimators", *hpcluster.__all__}
    for name in set(hpcluster.__all__) - set(ESTIMATORS):
        assert list(listed("Function", name)) == [as_called(name, getattr(hpcluster, name))]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_parameters_methods_and_attributes(name):
    kind, sections = getattr(hpcluster, name), ("All estimators", name)
    defaults = {parameter: repr(value) for parameter, value in kind().get_params().items()}
    assert listed("Parameter", *sections) == defaults

    ours = [base for base in kind.__mro__ if base.__module__.startswith("hpcluster")]
    methods = {it for base in ours for it in vars(base) if not it.startswith(("_", "set_"))}
    calls = {as_called(method, getattr(kind, method)) for method in methods}
    assert set(listed("Method", *sections)) == calls

    fitted = (kind("2:3") if name == "KMeans" else kind()).fit(ROWS)
    attributes = {it for it in vars(fitted) if it.endswith("_") and not it.startswith("_")}
    assert set(listed("Attribute", *sections)) == attributes
