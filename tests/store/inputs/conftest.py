from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from hpcluster.core.errors import InputError
from hpcluster.core.parallel import Group
from hpcluster.source import densify
from hpcluster.store.inputs.open import InputOptions, open_input


@pytest.fixture(scope="session")
def read():
    """read(path, ..., **options) is the whole input, checked against reading it in pieces."""

    def read(*paths, like=None, **options):
        with open_input(paths, InputOptions(**options), Group(), like) as source:
            n = source.n_samples
            stored = source.read(0, n)
            values = stored.data if source.sparse else stored
            assert values.dtype == source.dtype and values.flags.c_contiguous
            assert stored.shape == (n, source.n_features)
            rows, ids = densify(stored), source.read_ids(0, n)
            cuts = [0, 0, n // 3, n - 1, n, n]
            spans = list(pairwise(cuts))
            pieces = [densify(source.read(*span)) for span in spans]
            np.testing.assert_array_equal(np.concatenate(pieces), rows)
            if source.codebook:
                np.testing.assert_array_equal(
                    source.codebook.values()[source.read_codes(0, n)], stored
                )
            assert source.about.has_ids == (ids is not None)
            if ids is not None:
                assert [i for span in spans for i in source.read_ids(*span)] == list(ids)
            return SimpleNamespace(
                rows=rows,
                stored=stored,
                dtype=source.dtype,
                sparse=source.sparse,
                ids=None if ids is None else ids.tolist(),
                weights=source.read_weights(0, n),
                mask=source.read_mask(0, n),
                about=source.about,
                columns=source.about.columns,
                notes="\n".join(source.about.notes),
            )

    return read


@pytest.fixture(scope="session")
def refusal(read):
    """refusal(path, ..., **options) is the message that reading ends with."""

    def refusal(*paths, **options):
        with pytest.raises(InputError) as caught:
            read(*paths, **options)
        return str(caught.value)

    return refusal


@pytest.fixture
def write(tmp_path):
    """write(name, text or bytes) is the path of a new file."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def hdf5(tmp_path):
    """hdf5(name, {dataset: values}, **how) is the path of a new HDF5 file."""
    import h5py

    def hdf5(name, datasets, **how):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(path, "w") as file:
            for key, values in datasets.items():
                file.create_dataset(key, data=values, **how)
        return path

    return hdf5
