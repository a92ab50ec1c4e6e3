"""Opening a command's input with its mask, which for new rows may be that of the training run."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from hpcluster.cli.job import Job
from hpcluster.core.errors import InputError
from hpcluster.source import Description, Source
from hpcluster.store.inputs.open import InputOptions, open_input

_NO_MASK = "none"
_SAVED = "row_mask"  # in the recipe


def open_masked(
    job: Job, options: InputOptions, like: Description | None, stack: ExitStack
) -> tuple[Source, InputOptions]:
    """Collective. The input, which `stack` closes, and the options with the mask that it has."""

    def opened(mask: str | None, closing: ExitStack) -> tuple[Source, InputOptions]:
        chosen, how = replace(options, mask=mask), (job.monitor.listener, job.signals.interrupting)
        inputs = job.arguments.inputs
        source = closing.enter_context(open_input(inputs, chosen, job.group, like, *how))
        source.about.recipe.pop(_SAVED, None)
        if source.masked:
            is_file = job.group.on_root(Path(str(mask)).is_file)
            source.about.recipe[_SAVED] = {"name": mask, "is_file": is_file}
        return source, chosen

    if like is None or options.mask or _SAVED not in like.recipe:
        return opened(None if like and options.mask == _NO_MASK else options.mask, stack)
    name, is_file = like.recipe[_SAVED]["name"], like.recipe[_SAVED]["is_file"]
    with suppress(InputError), ExitStack() as trial:  # a fault of the input itself comes again
        source, chosen = opened(name, trial)
        # Other rows may be as many as a file's values by chance, unless they lie on a grid.
        if not is_file or source.about.grid or source.about.name == like.name:
            source.about.notes.append(f"rows are masked by {name}, as in training")
            stack.enter_context(trial.pop_all())
            return source, chosen
    source, chosen = opened(None, stack)
    if is_file and source.about.name == like.name:
        raise InputError(
            f"{like.name} was masked by {name}, which is gone or no longer fits it; "
            f"name a mask with --mask, or label every row with --mask {_NO_MASK}"
        )
    source.about.notes.append(f"no row is masked: the training run's {name} is not of this input")
    return source, chosen
