"""Text that the ranks parse in shares is the text that one rank parses."""

import gzip
import json
import pickle
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcluster.core.errors import InputError
from hpcluster.store.inputs.converted.division import share_of
from hpcluster.store.inputs.direct.handles import Handles
from hpcluster.store.inputs.options import InputOptions
from hpcluster.store.inputs.sharing import open_described

LINES = ["n,1.5,2\n", "é,3,-4\n", "#a,5,6\n", "\n", ",,\n", "# pause\n", '"q,",7,\n']
RARE = ['"two\nn,8,9\nlines",1,1\n', "n,oops,1\n", "n,1\n"]


def in_shares(paths, n_shares):
    """The rows and notes, or the refusal, or None if the input cannot be divided."""
    with closing(Handles(0)) as handles:
        stream, _ = open_described(
            paths, InputOptions(columns="x,y"), None, handles, paths[0].parent
        )
    sent = pickle.dumps(stream.divisible)
    shares = [pickle.loads(sent).share(number, n_shares, 1) for number in range(n_shares)]
    rows = [
        str(row) for share in shares for batch in share.batches() for row in batch.rows.tolist()
    ]
    try:
        sound = stream.divisible.conclude([share.report for share in shares], stream.about)
    except InputError as refusal:
        return str(refusal)
    return (rows, stream.about.notes, stream.about.parts) if sound else None


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.sampled_from(LINES * 8 + RARE), max_size=40), min_size=1, max_size=3),
    st.integers(2, 7),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "gzip"]),
)
def test_shares_give_the_same_rows_notes_and_faults(tmp_path_factory, files, n_shares, end, how):
    folder, paths = tmp_path_factory.mktemp("shares"), []
    for number, lines in enumerate(files):
        text = "".join(["Title é\n\nid,x,y\n", LINES[0] * 5, *lines]).replace("\n", end)
        paths.append(folder / f"{number}.csv")
        paths[-1].write_bytes(gzip.compress(text.encode()) if how == "gzip" else text.encode(how))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hpcluster.store.inputs.formats.delimited.structure._SAMPLE_LINES", 6)
        divided = in_shares(paths, n_shares)
        if divided is not None or not any(RARE[0] in lines for lines in files):
            assert divided == in_shares(paths, 1)


def test_every_share_has_one_rank():
    for n_ranks in range(1, 20):
        for n_shares in range(1, n_ranks + 1):
            numbers = [share_of(rank, n_ranks, n_shares) for rank in range(n_ranks)]
            assert [number for number in numbers if number is not None] == list(range(n_shares))


ON_RANKS = """
import json, sys
from hpcluster.core.errors import InputError
from hpcluster.core.parallel import world
from hpcluster.store.inputs.converted import copies, division
from hpcluster.store.inputs.open import InputOptions, open_input

division._LEAST_SHARE_BYTES, group, convert = 1000, world(), copies.Copies.convert
copies.Copies.convert = lambda *given: made.extend(convert(*given)) or made
for path in sys.argv[1:]:
    made = []
    try:
        with open_input([path], InputOptions(scratch="."), group) as source:
            n = source.n_samples
            found = [len(made), source.read(0, n).tolist(), source.read_ids(0, n).tolist()]
    except InputError as error:
        found = str(error)
    if all(theirs == found for theirs in group.gather_all(found)) and group.rank == 0:
        print(json.dumps(found))
"""


def test_three_ranks_parse_one_file(mpirun, read, write, tmp_path):
    values = np.random.default_rng(0).normal(size=(6000, 2)).round(3).tolist()
    lines = [
        f"{number if number < 5000 else f'n{number}'},{x},{y}\n"
        for number, (x, y) in enumerate(values)
    ]
    plain = write("plain.csv", "".join(["id,x,y\n", *lines]))
    long_cell = '"' + "7,7,7\n" * 600 + '",1,1\n'
    quoted = write("quoted.csv", "".join(["id,x,y\n", *lines[:2000], long_cell, *lines[2000:]]))
    bad = write("bad.csv", "".join(["id,x,y\n", *lines[:3000], "n,1,oops\n", *lines[3000:], "n\n"]))
    done = mpirun(3, "-c", ON_RANKS, plain, quoted, bad, cwd=tmp_path)
    found = list(map(json.loads, done.stdout.splitlines()))
    assert found[0] == [3, values, read(plain).ids], done
    assert found[1] == [1, read(quoted).rows.tolist(), read(quoted).ids]
    assert "line 3002 of" in found[2]
    assert not list(tmp_path.glob(".*"))
