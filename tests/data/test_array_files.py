import gzip
import struct

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from kcnn.data import Arrays, Files
from kcnn.data.array_files import list_arrays
from kcnn.errors import DataError, RecipeError

X = np.random.default_rng(0).integers(0, 256, (40, 5, 6), np.uint8)
Y = (np.arange(40) % 2).astype(np.uint8)
IDX_CODES = {"u1": 8, "i1": 9, "i2": 11, "i4": 12, "f4": 13, "f8": 14}
fuzz = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])


def encode_idx(values):
    header = bytes([0, 0, IDX_CODES[values.dtype.str[1:]], values.ndim])
    body = values.astype(values.dtype.newbyteorder(">")).tobytes()
    return header + struct.pack(f">{values.ndim}I", *values.shape) + body


@pytest.mark.parametrize(
    "keys", ["x_train y_train x_val y_val", "train_images train_labels val_images val_labels"]
)
def test_npz_with_given_splits(tmp_path, keys):
    content = np.asfortranarray(X[:30]), Y[:30, None], X[30:], Y[30:, None]
    np.savez_compressed(tmp_path / "set.npz", **dict(zip(keys.split(), content, strict=True)))
    dataset = Files(tmp_path / "set.npz").load()
    assert dataset.test is None and dataset.name == "set"
    assert (dataset.train.x[..., 0] == X[:30]).all() and (dataset.validation.y == Y[30:]).all()
    with pytest.raises(RecipeError, match="comes with a validation split"):
        Files(tmp_path / "set.npz", validation=0.2).load()
    assert len(Files(tmp_path / "set.npz", validation=0).load().train) == 40


def test_every_container_gives_the_same_data_set(tmp_path):
    for folder in "npy", "idx":
        (tmp_path / folder).mkdir()
    np.savez(tmp_path / "plain.npz", X, Y)
    np.save(tmp_path / "npy/X.npy", X)
    np.save(tmp_path / "npy/y.npy", Y)
    (tmp_path / "idx/train-images-idx3-ubyte.gz").write_bytes(gzip.compress(encode_idx(X)))
    (tmp_path / "idx/train-labels.idx1-ubyte").write_bytes(encode_idx(Y))
    sources = [Files(tmp_path / name) for name in ("plain.npz", "npy", "idx")]
    sources += [Files(tmp_path / "npy/X.npy", labels="y.npy"), Arrays(X, Y)]
    assert len({source.load().fingerprint for source in sources}) == 1


def test_another_array_can_be_the_group(tmp_path):
    np.savez(tmp_path / "set.npz", x=X, y=Y, patient=np.arange(40) // 8)
    dataset = Files(tmp_path / "set.npz", group="patient").load()
    assert len(dataset.test) == 8 and len(set(dataset.test.rows // 8)) == 1


def test_pickles_strange_keys_and_idle_options_are_refused(tmp_path):
    file = tmp_path / "set.npz"
    np.savez(file, x=X, y=Y.astype(object))
    with pytest.raises(DataError, match="pickled"):
        Files(file).load()
    np.savez(file, a=X, b=Y)
    with pytest.raises(DataError, match="found a, b"):
        Files(file).load()
    with pytest.raises(RecipeError, match=r"data\.mels does not apply to arrays"):
        Files(file, mels=20).load()


def test_a_huge_header_is_refused_unread(tmp_path):
    (tmp_path / "x.idx").write_bytes(b"\0\0\x08\x03" + struct.pack(">3I", 10**9, 100, 100))
    with pytest.raises(DataError, match="the limit is 64 GiB"):
        Files(tmp_path / "x.idx").load()


@fuzz
@given(arrays(st.sampled_from(list(IDX_CODES)), array_shapes(max_dims=4, max_side=4)))
def test_idx_round_trip(tmp_path, values):
    (tmp_path / "x.idx").write_bytes(encode_idx(values))
    (stored,) = list_arrays(tmp_path / "x.idx")
    np.testing.assert_array_equal(np.concatenate(list(stored.iterate(3))), values)


def test_vessel_volumes(shared_data):
    file = shared_data / "vesselmnist3d.npz"
    dataset = Files(file).load()
    assert (dataset.kind, dataset.shape) == ("volume", (28, 28, 28, 1))
    assert (dataset.test.x[..., 0] == np.load(file)["test_images"]).all()
