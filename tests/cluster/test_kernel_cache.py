"""Compiled kernels are reused whenever they can be, and never when they are stale."""

import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import hpcluster
from hpcluster import pipeline
from hpcluster.cli import first_run
from hpcluster.kernels.base import cache
from hpcluster.kernels.base.compile import kernel, routine

COUNTING = """
import sys
from numba.core import event
with event.install_recorder("numba:compile") as recorder:
    {}
print("compiled", len(recorder.buffer) // 2)
"""
SOURCES = {
    "kernels/near/caller.py": (
        "from hpcluster.kernels.base.compile import kernel\n"
        "from hpcluster.kernels.far import (\n    middle,\n)\n"
        "@kernel\ndef answer(x):\n    return middle.passed_on(x)\n"
    ),
    "kernels/far/middle.py": (
        "from hpcluster.kernels.base.compile import routine\n"
        "from hpcluster.kernels.far.callee import scaled\n"
        "@routine\ndef passed_on(x):\n    return scaled(x)\n"
    ),
    "kernels/far/callee.py": (
        "from hpcluster.core.offsets import OFFSET\n"
        "from hpcluster.kernels.base.compile import inline\n"
        "@inline\ndef scaled(x):\n    return 2 * x + OFFSET\n"
    ),
    "core/offsets.py": "OFFSET = 100\n",
}


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """Kernels that this test defines are kept in a folder of its own."""

    def move(root):
        monkeypatch.setenv("NUMBA_CACHE_DIR", str(root))
        cache._cache_folder.cache_clear()

    move(tmp_path)
    yield move
    cache._cache_folder.cache_clear()


def doubled(x):
    return x + x


def test_a_warm_run_compiles_nothing(cli, launch, tmp_path):
    np.save("in.npy", np.random.default_rng(0).normal(size=(3000, 4)))
    jobs = [[name, "in.npy", "--quiet", "--overwrite"] for name in ("kmeans", "clubs")]
    jobs[0] += ["-k", "5"]
    for words in jobs:
        assert cli(*words).returncode == 0
    script = f"from hpcluster.cli.main import run; assert not any(map(run, {jobs}))"
    ran = launch(sys.executable, "-c", COUNTING.format(script), cwd=tmp_path)
    assert ran.stdout.splitlines()[-1:] == ["compiled 0"], ran.stderr


def test_an_edit_in_another_folder_recompiles_the_callers(launch, tmp_path):
    package = tmp_path / "hpcluster"
    shutil.copytree(Path(hpcluster.__file__).parent, package)
    for name, text in SOURCES.items():
        (package / name).parent.mkdir(exist_ok=True)
        (package / name).write_text(text)

    def run(edited, old, new):
        (package / edited).write_text(SOURCES[edited].replace(old, new))
        script = "from hpcluster.kernels.near.caller import answer; print(answer(1))"
        env = {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        ran = launch(sys.executable, "-B", "-c", COUNTING.format(script), cwd=tmp_path, env=env)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout.split()

    assert run("core/offsets.py", "", "") == ["102", "compiled", "3"]
    assert run("core/offsets.py", "\n", "  # no change of value\n") == ["102", "compiled", "0"]
    assert run("kernels/far/callee.py", "2 *", "3 *") == ["103", "compiled", "3"]
    assert run("core/offsets.py", "100", "200") == ["203", "compiled", "3"]


def test_saves_that_crossed_never_give_a_signature_the_wrong_code(own_cache, tmp_path):
    first = kernel(doubled)
    assert (first(2), first(0.25)) == (4, 0.5)
    whole, fraction = sorted(tmp_path.rglob("*.nbc"))
    fraction.write_bytes(whole.read_bytes())
    assert kernel(doubled)(0.25) == 0.5


def test_compiled_code_may_call_a_kernel_that_came_from_the_cache(own_cache):
    loaded = kernel(doubled)
    assert kernel(doubled)(2) == loaded(2) == 4
    assert not loaded.dispatcher.stats.cache_misses
    caller = numba.njit(lambda x: loaded(x) + 1)
    assert caller(3) == 7
    (code,) = caller.inspect_llvm().values()
    assert not re.search("declare .*doubled", code)  # it would be missing in the next process


def test_a_file_system_without_locks_still_keeps_kernels(own_cache, monkeypatch):
    def refuse(*_):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr("fcntl.lockf", refuse)
    assert kernel(doubled)(2) == (again := kernel(doubled))(2) == 4
    assert not again.dispatcher.stats.cache_misses


def test_an_unwritable_cache_is_named_once(own_cache, tmp_path, caplog, monkeypatch):
    (tmp_path / "file").touch()
    own_cache(tmp_path / "file/cache")
    monkeypatch.setattr(cache, "launcher_rank", lambda: 0)
    cache._say_unwritable.cache_clear()
    assert (kernel(doubled)(2), kernel(doubled)(0.25)) == (4, 0.5)
    (said,) = caplog.messages
    assert str(tmp_path / "file/cache") in said and "NUMBA_CACHE_DIR" in said


def test_a_user_s_own_numba_functions_are_left_alone(own_cache):
    @routine
    def filled(n):
        return np.full(n, 7, np.int8)

    assert kernel(lambda n: filled(n).sum())(3) == 21
    assert numba.njit(lambda n: np.full(n, 7, np.int8).sum())(3) == 21
    assert not numba.config.CACHE_LOCATOR_CLASSES


def test_a_first_run_rehearses_its_later_stages_beside_it(
    cli, tmp_path, monkeypatch, child_environment
):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(cache, "_cache_folder", lambda source: tmp_path)
        missing = kernel(doubled).dispatcher
    real_fit, rehearsals = pipeline.fit, []
    monkeypatch.setattr(first_run, "_run_beside", lambda it, cleanup: rehearsals.append(it))
    monkeypatch.setattr(first_run, "node_limits", lambda: [(1 << 40, "plenty")])
    monkeypatch.setattr(pipeline, "fit", lambda *given: missing(1) and real_fit(*given))
    cache.cache_root().mkdir(parents=True, exist_ok=True)
    for _ in "cold", "warm":
        assert cli("kmeans", "--threads", 2).returncode == 0
    (rehearsal,) = rehearsals
    assert rehearsal.options.init == "random" and rehearsal.dtype == "float32"
    program = [sys.executable, "-c", first_run._PROGRAM]
    subprocess.run(program, input=pickle.dumps(rehearsal), env=child_environment, check=True)
