"""The course of a command that labels rows: claim the output, open the input, write, sum up."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from hpcluster.algorithms import Algorithm
from hpcluster.cli import summary
from hpcluster.cli.arguments import build
from hpcluster.cli.dry_run import show_plan
from hpcluster.cli.job import Job
from hpcluster.cli.masking import open_masked
from hpcluster.cli.resuming import Checkpoints
from hpcluster.core.cores import remark_on_cores, share_of_cores
from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Monitor
from hpcluster.core.wording import printable
from hpcluster.options.fields import Options
from hpcluster.options.resources import Resources
from hpcluster.pipeline import Labelled
from hpcluster.shard.memory.limits import find_budget
from hpcluster.shard.memory.plan import MemoryPlan
from hpcluster.source import Description, Source
from hpcluster.store import workload
from hpcluster.store.inputs.open import InputOptions
from hpcluster.store.outputs.export import grid_of
from hpcluster.store.outputs.formats import writer_for
from hpcluster.store.outputs.lock import sole_job
from hpcluster.store.outputs.names import check_name_for_labels
from hpcluster.store.outputs.output import Output
from hpcluster.store.outputs.result_writer import write_result


@dataclasses.dataclass
class Course:
    """A job whose output is claimed and whose input is open."""

    job: Job
    source: Source
    resources: Resources
    input_options: InputOptions
    output: Output | None
    files: tuple[str, ...]  # inputs beside the source, such as a model or starting centres

    def run(
        self,
        algorithm: Algorithm,
        choices: Sequence[Options],
        plan: Callable[[], MemoryPlan],
        label: Callable[[Monitor], Labelled],
        score_name: str | None = None,
    ) -> None:
        """Collective. A checkpoint must match the `choices`; a dry run only shows the `plan`."""
        job, output, checkpoints, resumes = self.job, self.output, None, False
        if output:
            output.spare(getattr(self.source, "files", ()))
            output.require_space(self.source.n_samples * (12 if score_name else 4))
            if writer := writer_for(output.path):
                grid = grid_of(self.source.about, self.source.n_samples)
                writer.check_shape(grid.row_shape, output.path)
            checkpoints = Checkpoints(job, output.path)
            resumes = checkpoints.begin(choices, self.source, self.files)
        if job.arguments.dry_run:
            return show_plan(job, self.source, plan(), output.path if output else None, resumes)
        monitor = job.monitor.with_journal(checkpoints or job.monitor.journal)
        with ExitStack() as stack:
            if checkpoints:
                if resumes:
                    job.note(f"resuming from {checkpoints.path}")
                stack.enter_context(checkpoints.guarding())
            self._finish(algorithm, stack.enter_context(label(monitor)), score_name)

    def _finish(self, algorithm: Algorithm, labelled: Labelled, score_name: str | None) -> None:
        job, output, shard, monitor = self.job, self.output, labelled.shard, labelled.monitor
        launcher = f"mpirun -n {job.group.size} " if job.group.size > 1 else ""
        result = labelled.result(
            command=launcher + job.arguments.typed, input_options=vars(self.input_options)
        )
        if output:
            inputs = job.arguments.inputs
            result.input_paths = tuple(os.path.relpath(it, output.path.parent) for it in inputs)
            if not job.arguments.no_sample and not writer_for(output.path):
                with monitor.phase("writing"):
                    labelled.add_report_data(result)
            write_result(output, result, shard, monitor, score_name)
        if job.group.rank == 0:
            facts = summary.facts_of(result) | algorithm.facts(result.model)
            facts["seconds"]["total"] = job.seconds
            facts |= {"command": job.arguments.command, "output": output and str(output.path)}
            facts |= {"n_ranks": job.group.size, "n_threads": shard.n_threads}
            job.conclude(facts, summary.text_of(result, facts, algorithm))


@contextmanager
def labelling_job(
    job: Job, resources: Resources, files: tuple[str, ...], like: Description | None = None
) -> Iterator[Course]:
    """Collective. `like` describes the training input, whose columns this one must share."""
    asked, options, output = job.arguments, build(InputOptions, job.arguments), None
    if not asked.inputs and options != InputOptions(scratch=options.scratch, dry_run=asked.dry_run):
        raise InputError("the options say how to read an input, but none is named; name a file")
    node = job.group.cores_on_node()
    if remark := remark_on_cores(node, resources.n_threads or share_of_cores(node)):
        job.note(remark)
    with ExitStack() as stack:
        if asked.inputs or asked.output:
            inputs = (*asked.inputs, *files, options.weights, options.mask, options.column_weights)
            output = job.claim_output(f".{asked.command}.h5", *inputs)
            job.group.on_root(lambda: check_name_for_labels(output.path))
            scratch = resources.scratch or str(output.path.parent)
            budget = find_budget(job.group, resources.memory)
            resources = dataclasses.replace(resources, scratch=scratch)
            options = dataclasses.replace(options, scratch=scratch).within(budget)
            if not asked.dry_run:
                stack.enter_context(sole_job(output))
        source: Source
        if asked.inputs:
            with job.monitor.phase("reading"):
                source, options = open_masked(job, options, like, stack)
        else:
            source = workload.sample()
            job.note("no input was given, so this clusters a generated sample; see --help")
        for note in source.about.notes:
            job.note(printable(note))
        yield Course(job, source, resources, options, output, files)
