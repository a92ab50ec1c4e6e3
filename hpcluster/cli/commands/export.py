"""Write a result's labels, or its centres, in the format that the output's ending names.

Tables (.csv, .tsv, .parquet) and AnnData (.h5ad) have a line for each row of the input. netCDF
(.nc), Zarr (.zarr), GeoTIFF (.tif) and NumPy (.npy) have the labels in the input's shape.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from hpcluster.cli.arguments import add_memory, add_output, add_result, section

if TYPE_CHECKING:
    from hpcluster.cli.job import Job

USAGE = "RESULT [-o OUT] [--centers] [options]"
EXAMPLES = """\
hpcluster export customers.kmeans.h5              writes customers.kmeans.csv
hpcluster export scene.kmeans.h5 -o classes.tif   with the scene's georeference
hpcluster export cells.kmeans.h5 -o labels.h5ad
hpcluster export weather.kmeans.h5 -o regimes.nc --centers
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_result(parser)
    add_output(parser, "the file to write (default: the result's name with .csv)")
    section(parser, "output").add_argument(
        "--centers", action="store_true", default=False, help="write the centres, not the labels"
    )
    add_memory(parser)


def run(job: Job) -> None:
    from hpcluster.core.errors import InputError
    from hpcluster.core.wording import plural
    from hpcluster.store.outputs.exporting import export_result
    from hpcluster.store.outputs.formats import writer_for
    from hpcluster.store.outputs.names import endings_of
    from hpcluster.store.results import open_result

    asked, group = job.arguments, job.group
    output = job.claim_output(".centers.csv" if asked.centers else ".csv", asked.result)
    if (writer := writer_for(output.path)) is None:
        raise InputError(f"the name {output.path} tells no format; end it in {endings_of()}")

    def look() -> tuple[int, int, int, list[Path]]:
        writer.check_libraries()
        with open_result(asked.result) as file:
            return file.version, file.n_samples, file.n_clusters, file.inputs()

    version, n_samples, n_clusters, inputs = group.on_root(look)
    output.spare(inputs)
    memory = job.budget().n_bytes
    export_result(asked.result, output, writer, job.monitor, memory, asked.centers)
    notes = []
    if version == 1 and writer.newer_content:
        notes.append(
            f"{asked.result} is of format version 1, which keeps no {writer.newer_content}; "
            "to add that, run predict with this result on the same input"
        )
    what = plural(n_clusters, "centre") if asked.centers else plural(n_samples, "label")
    facts = {"n_samples": n_samples, "output": output.path, "notes": notes}
    job.conclude(facts, "\n".join([f"export: wrote {what} to {output.path}", *notes]))
