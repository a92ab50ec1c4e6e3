"""Outputs appear whole or not at all, and never harm another file."""

import errno
import os
from pathlib import Path

import pytest

from hpcluster.core.errors import InputError
from hpcluster.store.outputs.output import Output, disk_errors


def test_a_failure_keeps_the_earlier_file_and_leaves_nothing_else(tmp_path):
    target = tmp_path / "r.h5"
    target.write_text("earlier")
    output = Output(target, overwrite=True)
    refusal = pytest.raises(InputError, match=r"r\.h5: no space left")
    with refusal, output.writing() as partial, disk_errors(target):
        partial.write_text("half")
        raise OSError(errno.ENOSPC, "full")
    assert [(it, it.read_text()) for it in tmp_path.iterdir()] == [(target, "earlier")]


@pytest.mark.parametrize("has_links", [True, False])
def test_of_two_jobs_aimed_at_one_output_neither_loses_its_result(tmp_path, monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", lambda *_: os.stat("no links here"))  # noqa: PTH116
    first, second = Output(tmp_path / "r.h5"), Output(tmp_path / "r.h5")
    with pytest.raises(InputError, match="another job wrote"), second.writing() as partial:
        partial.write_text("second")
        first.write_bytes(b"first")
    assert (tmp_path / "r.h5").read_text() == "first"
    assert sorted(it.read_text() for it in tmp_path.iterdir()) == ["first", "second"]


def test_the_leftovers_of_a_killed_job_are_cleared(tmp_path):
    with Output(tmp_path / "r[1].h5").temporary():
        left = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path, content in left.items():
        path.write_bytes(content)
    Output(tmp_path / "other.h5")
    assert set(tmp_path.iterdir()) == set(left) != set()
    Output(tmp_path / "r[1].h5")
    assert list(tmp_path.iterdir()) == []


def test_overwriting_follows_a_link_and_keeps_the_permissions(tmp_path):
    real, link = tmp_path / ("x" * 255), tmp_path / "link.h5"
    real.touch(0o600)
    link.symlink_to(real)
    Output(link, overwrite=True).write_bytes(b"new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (
        True,
        "new",
        0o600,
    )


def test_an_input_is_never_replaced_under_any_name(tmp_path):
    (folder := tmp_path / "parts").mkdir()
    (part := folder / "1.h5").write_text("rows")
    (tmp_path / "soft.h5").symlink_to(part)
    (tmp_path / "hard.h5").hardlink_to(part)
    for name, given in ("soft.h5", part), ("hard.h5", part), ("parts/../parts/1.h5", folder):
        with pytest.raises(InputError, match="is an input"):
            Output(tmp_path / name, overwrite=True, inputs=[given])
