"""The course of a command that labels rows: claim the output, read, fit, write and sum up."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext

from hpcluster.cli import summary
from hpcluster.cli.arguments import build
from hpcluster.cli.dry_run import show_plan
from hpcluster.cli.job import Job
from hpcluster.cli.resuming import Checkpoints
from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Monitor
from hpcluster.core.progress import Printer
from hpcluster.core.wording import printable
from hpcluster.model import Model
from hpcluster.options import Options
from hpcluster.preparation.preparer import Scaling
from hpcluster.result import describe_fit
from hpcluster.sample import draw_sample
from hpcluster.shard.memory.limits import find_budget
from hpcluster.shard.shard import Shard
from hpcluster.source import Description, Source
from hpcluster.store import workload
from hpcluster.store.inputs.open import InputOptions, open_input
from hpcluster.store.outputs.export import is_table
from hpcluster.store.outputs.lock import sole_job
from hpcluster.store.outputs.output import Output
from hpcluster.store.outputs.result_writer import write_result

Fit = Callable[[Shard, Options, Monitor], Model]


@dataclasses.dataclass
class Task:
    """What one command asks of `run_task`."""

    fit: Fit
    options: Options
    input_options: InputOptions
    # Collective. Settles the options that depend on the input, before any row is read.
    adapt: Callable[[Options, Source], Options] = lambda options, _: options
    other_inputs: tuple[str, ...] = ()  # further files that the output must not replace
    reshape: Callable[[Source], Source] = lambda source: source  # collective; what is clustered
    # The rest is for labelling with a saved model.
    like: Description | None = None
    scaling: Scaling | None = None
    scores: dict[str, str] = dataclasses.field(default_factory=dict)  # see `write_result`

    @classmethod
    def of(cls, job: Job, fit: Fit) -> Task:
        return cls(fit, build(Options, job.arguments), build(InputOptions, job.arguments))


def with_default_metric(job: Job, options: Options, source: Source) -> Options:
    """Documents are compared by cosine, unless --metric was given."""
    if source.about.documents and "metric" not in job.arguments:
        return dataclasses.replace(options, metric="cosine")
    return options


def run_task(job: Job, task: Task) -> None:
    """Collective."""
    arguments, group, monitor = job.arguments, job.group, job.monitor
    with ExitStack() as stack:
        output = _claim(job, task)
        if output and not arguments.dry_run:
            stack.enter_context(sole_job(output))
        source = stack.enter_context(_open(job, task))
        options = task.adapt(task.options, source)
        resumes = False
        if output:
            output.spare(getattr(source, "files", ()))
            output.require_space(source.n_samples * (4 + 8 * len(task.scores)))
            monitor.journal = checkpoints = Checkpoints(job, output.path)
            resumes = checkpoints.begin(options, source, task.other_inputs)
        if arguments.dry_run:
            path = output.path if output else None
            return show_plan(job, source, options, task.scaling is not None, path, resumes)
        if resumes:
            job.note(printable(f"resuming from {checkpoints.path}"))
        if isinstance(monitor.listener, Printer):
            monitor.listener.max_iter = options.max_iter
        with checkpoints.guarding() if output else nullcontext():
            with monitor.phase("reading"):
                source = task.reshape(source)
                shard = Shard(source, group, options, task.scaling, monitor)
            stack.callback(shard.close)
            job.note(f"read {source.n_samples:,} x {source.n_features:,} from {source.about.name}")
            model = task.fit(shard, options, monitor)
            _finish(job, task, shard, model, output)


def _claim(job: Job, task: Task) -> Output | None:
    """Collective. Settles the output, the scratch folder and the readers' share of memory."""
    arguments = job.arguments
    unasked = InputOptions(scratch=task.input_options.scratch)
    if not arguments.inputs and task.input_options != unasked:
        raise InputError("the options say how to read an input, but none is named; name a file")
    if not (arguments.inputs or arguments.output):
        return None
    inputs = (*arguments.inputs, *task.other_inputs, task.input_options.weights)
    output = job.claim_output(f".{arguments.command}.h5", *inputs)
    arguments.no_sample |= job.group.on_root(lambda: is_table(output.path))
    scratch = task.options.scratch or str(output.path.parent)
    cache = find_budget(job.group, task.options.memory).chunk_cache
    task.options = dataclasses.replace(task.options, scratch=scratch)
    task.input_options = dataclasses.replace(task.input_options, scratch=scratch, cache_bytes=cache)
    return output


@contextmanager
def _open(job: Job, task: Task) -> Iterator[Source]:
    with ExitStack() as stack:
        source: Source
        if job.arguments.inputs:
            opening = open_input(
                job.arguments.inputs, task.input_options, job.group, task.like, job.monitor.listener
            )
            # Rank 0 may be converting the input, which leaves no chance to look for signals.
            with job.monitor.phase("reading"), job.signals.interrupting(job.group.rank == 0):
                source = stack.enter_context(opening)
        else:
            source = workload.sample()
            job.note("no input was given, so this clusters a generated sample; see --help")
        for note in source.about.notes:
            job.note(printable(note))
        yield source


def _finish(job: Job, task: Task, shard: Shard, model: Model, output: Output | None) -> None:
    arguments, monitor = job.arguments, job.monitor
    launcher = f"mpirun -n {job.group.size} " if job.group.size > 1 else ""
    result = describe_fit(
        shard,
        model,
        monitor,
        command=launcher + arguments.typed,
        input_options=vars(task.input_options),
    )
    if output:
        if not arguments.no_sample:
            with monitor.phase("writing"):
                result.sample = draw_sample(shard, model.sizes)
        write_result(output, result, shard, monitor, task.scores)
    if job.group.rank == 0:
        facts = summary.facts_of(result)
        facts["seconds"]["total"] = job.seconds
        facts |= {"command": arguments.command, "output": output and str(output.path)}
        facts |= {"n_ranks": job.group.size, "n_threads": shard.n_threads}
        job.conclude(facts, summary.text_of(result, facts))
