"""A whole input format in one file: "TOY!", the number of columns as a byte, and then the rows."""

import numpy as np

from hpcluster.store.inputs.columns import Schema, choose
from hpcluster.store.inputs.converted.stream import Batch, Stream
from hpcluster.store.inputs.reader import Reader


def _open(path, request):
    content = path.read_bytes()
    rows = np.frombuffer(content, np.uint8, offset=5).reshape(-1, content[4])
    choice = choose(Schema(str(path), rows.shape[1]), request.options, request.like)
    batches = iter([Batch(rows[:, choice.features])])
    return Stream(choice.about, len(choice.features), rows.dtype, batches)


READER = Reader(name="a toy file", open=_open, endings=(".toy",), signatures=(b"TOY!",))
