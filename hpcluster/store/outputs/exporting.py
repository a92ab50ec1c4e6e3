"""From a result file to a file of another format."""

from __future__ import annotations

from pathlib import Path

from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Monitor
from hpcluster.store.outputs.export import Export
from hpcluster.store.outputs.formats import Writer
from hpcluster.store.outputs.names import endings_of
from hpcluster.store.outputs.output import Output, disk_errors
from hpcluster.store.results import open_result


def export_result(
    result: Path,
    output: Output,
    writer: Writer,
    monitor: Monitor,
    memory: int,
    centers: bool = False,
) -> None:
    """Collective, though rank 0 does the work. Writes the labels, or else the `centers`."""
    write = writer.write_centers if centers else writer.write_labels
    if write is None:
        endings = endings_of(lambda other: other.write_centers)
        raise InputError(f"centres cannot be written as {writer.name}; end the name in {endings}")

    def work() -> None:
        with open_result(result) as file:
            export = Export(file, monitor, memory)
            if not centers:
                writer.check_shape(export.shape, output.path)
                file.check_label_counts(monitor)
            with disk_errors(output.path):
                write(export, partial)

    with output.writing(writer.is_folder) as partial:
        output.group.on_root(work, patient=True)
