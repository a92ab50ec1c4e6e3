"""The command of each algorithm in the registry."""

from __future__ import annotations

import argparse
import dataclasses
from typing import TYPE_CHECKING

from hpcluster.algorithms import Algorithm
from hpcluster.cli import arguments
from hpcluster.options.preparation import PreparationOptions
from hpcluster.options.resources import Resources

if TYPE_CHECKING:
    from hpcluster.cli.job import Job


class FitCommand:
    """It has the names that the module of any other command has."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm, self.__doc__ = algorithm, algorithm.__doc__
        self.USAGE, self.EXAMPLES = algorithm.usage, algorithm.examples

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        arguments.add_options(parser, self._algorithm.options_class)
        arguments.add_labels_output(parser)
        arguments.add_input(parser, "+" if self._algorithm.needs_input else "*")
        arguments.add_mask(parser)
        arguments.add_column_weights(parser)
        arguments.add_options(parser, PreparationOptions)
        arguments.add_resources(parser)

    def run(self, job: Job) -> None:
        from hpcluster import pipeline
        from hpcluster.cli.first_run import compiling_ahead
        from hpcluster.cli.labelling import labelling_job
        from hpcluster.preparation.parsing import parse_steps

        algorithm, asked, group = self._algorithm, job.arguments, job.group
        typed = algorithm.options_class.among(vars(asked))
        options, files = algorithm.read_options(typed, bool(asked.inputs), group)
        preparation = arguments.build(PreparationOptions, asked)
        parse_steps(preparation.prepare)  # a slip is refused before an input is converted
        with labelling_job(job, arguments.build(Resources, asked), files) as course:
            source = course.source
            defaults = algorithm.defaults_for(source, options)
            untyped = {name: defaults[name] for name in defaults.keys() - typed.keys()}
            options = dataclasses.replace(options, **untyped)
            settings = pipeline.Settings(options, preparation, course.resources)
            with compiling_ahead(job, algorithm, source, settings):
                course.run(
                    algorithm,
                    [options, preparation],
                    lambda: pipeline.plan_fit(algorithm, source, settings, group),
                    lambda monitor: pipeline.fit(algorithm, source, settings, group, monitor),
                )
