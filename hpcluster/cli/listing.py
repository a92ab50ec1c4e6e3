"""The course of the command `members`: label the rows, choose some, and write them."""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from hpcluster import pipeline
from hpcluster.algorithms import algorithm_of
from hpcluster.cli.arguments import build
from hpcluster.cli.job import Job
from hpcluster.cli.labelling import labelling_job
from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Monitor
from hpcluster.core.randomness import stream_key
from hpcluster.core.wording import plural
from hpcluster.options.resources import Resources
from hpcluster.pipeline.members import Members, all_members, best_members, fetch
from hpcluster.result import Result
from hpcluster.shard.memory.limits import MB, size_text
from hpcluster.shard.memory.needs import ALLOWANCE
from hpcluster.shard.shortlist import BYTES_PER_PLACE
from hpcluster.source import Source
from hpcluster.store.outputs.export import COLUMN_NAMES
from hpcluster.store.outputs.formats import writer_for
from hpcluster.store.outputs.formats.tables import file_columns
from hpcluster.store.outputs.names import check_name_for_hdf5, endings_of
from hpcluster.store.outputs.output import Output, disk_errors
from hpcluster.store.outputs.row_file import open_row_file
from hpcluster.store.results import read_result

_SHARE = 4  # the lists and the batches take one part in so many of the budget
_COPIES = 5  # of a batch, which gathering and ordering it make
_MOST_BATCH_ROWS = 1 << 19
_MEMBER_BYTES = 100  # with its identifier
_WINDOW_BYTES, _ID_WINDOW = 4 * MB, 1 << 14


def list_members(
    job: Job, quota: int | None, seed: int | None, clusters: Sequence[int] | None
) -> None:
    """Collective. Up to `quota` rows of each of the `clusters`; with a `seed`, at random."""
    asked, group, monitor = job.arguments, job.group, job.monitor
    budget = job.budget().n_bytes
    saved = group.on_root(lambda: read_result(asked.result, with_sample=False, memory=budget))
    algorithm = algorithm_of(saved)
    scored = algorithm.has_scores(algorithm.unpack(saved.model))
    if quota and seed is None and not scored:
        raise InputError("these rows have no distances, so none is nearest; use --random")
    if "mask" not in vars(asked) and group.on_root(lambda: _was_clustered(asked, saved)):
        asked.mask = saved.input_options.get("mask")  # or masked rows would become members
    chosen = _chosen(clusters, len(saved.model.centers))
    asked.output = str(job.claim_output(".members.csv", *asked.inputs, asked.result).path)
    _check_name(Path(asked.output))
    resources = build(Resources, asked)
    room = max(budget // _SHARE, ALLOWANCE)
    resources = dataclasses.replace(resources, memory=budget - budget // _SHARE)
    with ExitStack() as stack:
        course = stack.enter_context(labelling_job(job, resources, (asked.result,), saved.about))
        source, output = course.source, course.output
        assert output
        output.spare(getattr(source, "files", ()))
        if quota:
            _check_room(min(quota * int(chosen.sum()), source.n_samples), room)
        how: dict[str, Any] = {"missing": vars(asked).get("missing"), "scores": scored}
        applying = pipeline.apply(saved, source, course.resources, group, monitor, **how)
        labelled = stack.enter_context(applying)
        if quota:
            quotas = np.minimum(labelled.model.sizes, min(quota, source.n_samples)) * chosen
            key = None if seed is None else stream_key(seed, "members")
            members = best_members(labelled.shard, quotas, key)
        else:
            members = stack.enter_context(all_members(labelled.shard, chosen, output))
        score_name = COLUMN_NAMES[algorithm.score_name] if scored else None
        _write(members, labelled.shard.source, output, score_name, room, monitor)
    n_clusters = int(np.count_nonzero(labelled.model.sizes * chosen))
    facts = {"n_members": members.size, "n_clusters": n_clusters, "output": output.path}
    what = f"{plural(members.size, 'row')} of {plural(n_clusters, 'cluster')}"
    job.conclude(facts, f"members: wrote {what} to {output.path}")


def _was_clustered(asked: argparse.Namespace, saved: Result) -> bool:
    """Whether the input is the one that the result came from."""
    theirs = {(Path(asked.result).parent / name).resolve() for name in saved.input_paths}
    return theirs == {Path(name).resolve() for name in asked.inputs}


def _chosen(clusters: Sequence[int] | None, n_clusters: int) -> np.ndarray:
    """A flag for each cluster."""
    if unknown := [label for label in clusters or () if not 0 <= label < n_clusters]:
        raise InputError(f"there is no cluster {unknown[0]}; choose from 0 to {n_clusters - 1}")
    return np.isin(np.arange(n_clusters), clusters) if clusters else np.ones(n_clusters, bool)


def _check_name(path: Path) -> None:
    writer = writer_for(path)
    if not writer or not writer.open_table:
        check_name_for_hdf5(path, f", or for a table in {endings_of(lambda it: it.open_table)}")


def _check_room(n_places: int, room: int) -> None:
    if (need := n_places * BYTES_PER_PLACE) > room:
        raise InputError(
            f"choosing up to {n_places:,} rows needs --memory {size_text(need * _SHARE)}; "
            "ask for fewer, or for all rows, or take a few --clusters at a time"
        )


def _write(
    members: Members,
    source: Source,
    output: Output,
    score_name: str | None,
    room: int,
    monitor: Monitor,
) -> None:
    """Collective. All ranks fetch a batch of members from the input, and rank 0 appends it."""
    group, writer = output.group, writer_for(output.path)
    row_bytes = source.values_per_row * (source.dtype.itemsize + 4 * source.sparse)
    batch_rows = room // (_COPIES * (_MEMBER_BYTES + row_bytes * (writer is None)))
    batch_rows = max(1, min(batch_rows, _MOST_BATCH_ROWS))
    window = max(1, _WINDOW_BYTES // row_bytes)

    def columns_of(batch: np.ndarray) -> dict[str, Any]:
        rows = batch["row"]
        columns = {"label": batch["label"], "row": rows}
        if score_name:
            columns[score_name] = batch["score"]
        if source.about.has_ids:
            columns["id"] = fetch(source.read_ids, rows, _ID_WINDOW, group, monitor)
        columns |= file_columns(source.about, rows)
        if writer is None:
            columns["data"] = fetch(source.read, rows, window, group, monitor)
        return columns

    with output.writing() as partial, ExitStack() as closing:
        with group.together(), disk_errors(output.path):
            if group.rank == 0 and writer and writer.open_table:
                append = closing.enter_context(writer.open_table(partial))
            elif group.rank == 0:
                append = closing.enter_context(open_row_file(partial, source, members.size))
        for start in range(0, max(members.size, 1), batch_rows):
            monitor.listener.advance("writing members", start, members.size)
            columns = columns_of(members.read(start, min(start + batch_rows, members.size)))
            with group.together(patient=True), disk_errors(output.path):
                monitor.journal.check()
                if group.rank == 0:
                    append(columns)
        with group.together(), disk_errors(output.path):
            closing.close()
