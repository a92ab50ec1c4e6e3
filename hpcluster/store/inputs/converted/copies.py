"""The temporary HDF5 copies of an input that cannot be read in place."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Listener
from hpcluster.core.parallel import Group
from hpcluster.store.inputs.converted.division import (
    Interruptible,
    convert_shares,
    count_shares,
    share_of,
)
from hpcluster.store.inputs.converted.stream import Stream, no_room
from hpcluster.store.inputs.converted.writer import write_hdf5
from hpcluster.store.outputs.folders import shared_folder
from hpcluster.store.outputs.output import create_temporary


@dataclass
class Copies:
    """Each rank's own files are removed when `removal` closes."""

    folder: Path
    group: Group
    listener: Listener
    interruptible: Interruptible
    removal: ExitStack = field(default_factory=ExitStack)

    def convert(self, stream: Stream | None) -> list[Path]:
        """Collective. The files that hold, end to end, the rows of the stream that rank 0 gives."""
        group = self.group
        if (shared := shared_folder(group, self.folder, Path())) is None:
            raise InputError(
                f"every rank must read the converted input, but some see neither {self.folder} nor "
                "the current folder; name a folder that all nodes share with --scratch"
            )
        self.folder = shared
        first = group.on_root(self._create)
        divided = stream and count_shares(stream.divisible, group.size) > 1
        outline = group.broadcast(replace(stream, batches=iter(())) if stream and divided else None)
        if outline and (paths := self._convert_in_shares(outline, stream, first)):
            return paths

        def convert_alone() -> None:
            assert stream is not None
            with self.interruptible():
                write_hdf5(stream, first, self.listener)

        group.on_root(convert_alone, patient=True)
        return [first]

    def _convert_in_shares(self, outline: Stream, stream: Stream | None, first: Path) -> list[Path]:
        """No files if it turns out that the input cannot be divided."""
        group, whole = self.group, outline.divisible
        assert whole is not None
        n_shares, n_threads = count_shares(whole, group.size), group.share_of_cores()
        share = target = None
        with group.together():
            if (number := share_of(group.rank, group.size, n_shares)) is not None:
                share = whole.share(number, n_shares, n_threads)
                target = self._create() if number else first
        outcomes = convert_shares(outline, share, target, group, self.listener, self.interruptible)
        reports = [report for _, report in outcomes]
        sound = group.on_root(lambda: stream and whole.conclude(reports, stream.about))
        return [path for path, _ in outcomes if path] if sound else []

    def _create(self) -> Path:
        try:
            return create_temporary(self.folder, ".hpcluster-input.", self.removal)
        except OSError as error:
            raise no_room(self.folder, error.strerror) from error
