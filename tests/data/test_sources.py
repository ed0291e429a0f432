import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from kcnn.config import Options
from kcnn.data import Arrays, Builtin, Files, Source, as_source, catalogue, summarize
from kcnn.errors import DataError, RecipeError

X = np.random.default_rng(0).normal(size=(30, 12))
Y = np.arange(30) % 3


class Holder(Options):
    data: Source


@pytest.mark.parametrize("value", ["digits", ".", (X, Y), ((X, Y), (X + 1, Y))])
def test_a_source_survives_json(value):
    holder = Holder(data=value)
    stored = holder.model_dump_json()
    assert len(stored) < 1000
    assert Holder.model_validate_json(stored) == holder
    assert hash(Holder.model_validate_json(stored).data) == hash(holder.data)


def test_stored_arrays_ask_for_the_data_again():
    with pytest.raises(DataError, match="Pass the data again"):
        Arrays.model_validate_json(Arrays(X, Y).model_dump_json()).load()
    assert Arrays(X, Y) != Arrays(X + 1e-9, Y)


def test_a_path_is_stored_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Files("pets").path == tmp_path.resolve() / "pets"
    with pytest.raises(DataError, match="Did you mean 'fashion_mnist'"):
        as_source("fashion-mnist")


def test_digits_are_scikit_learns():
    from sklearn.datasets import load_digits

    dataset, reference = Builtin("digits").load(), load_digits()
    assert (dataset.test.x[..., 0] == reference.images[dataset.test.rows]).all()
    assert (dataset.test.y == reference.target[dataset.test.rows]).all()
    summary = summarize(dataset)
    assert summary.as_dict()["splits"] == {"train": 1222, "validation": 216, "test": 359}
    assert "image, 8 × 8 × 1" in repr(summary)


def test_loading_digits_imports_nothing_heavy():
    code = "import sys, kcnn.data as d; d.Builtin('digits').load(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"keras", "tensorflow", "sklearn", "scipy", "pandas", "pyarrow", "PIL"}


@pytest.mark.skipif(not catalogue.DEBIAN_FASHION_MNIST.exists(), reason="needs Debian's package")
def test_fashion_mnist_comes_from_debians_files():
    dataset = Builtin("fashion_mnist").load()
    assert isinstance(dataset.train.samples, np.memmap)
    assert dataset.train.samples is dataset.test.samples
    assert (len(dataset.train), len(dataset.validation), len(dataset.test)) == (57000, 3000, 10000)
    assert [dataset.class_names[y] for y in dataset.test.y[:2]] == ["Ankle boot", "Pullover"]


def test_a_download_is_cached_and_its_failure_explained(monkeypatch):
    x, y = np.random.default_rng(0).integers(0, 256, (60, 4, 4, 3), np.uint8), np.arange(60) % 10
    answers = [Exception("URL fetch failure"), ((x[:50], y[:50, None]), (x[50:], y[50:, None]))]

    def load_data():
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    datasets = SimpleNamespace(cifar10=SimpleNamespace(load_data=load_data))
    monkeypatch.setitem(sys.modules, "keras", SimpleNamespace(datasets=datasets))
    with pytest.raises(DataError, match="use digits"):
        Builtin("cifar10").load()
    for _ in range(2):
        dataset = Builtin("cifar10").load()
        assert (dataset.test.x == x[50:]).all() and dataset.class_names[3] == "cat"
    assert len(catalogue.CLASS_NAMES["cifar100"].split(",")) == 100


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "kind", "expected"),
    [
        ((12,), "f8", {}, "series", (12, 1)),
        ((6, 7), "u1", {}, "image", (6, 7, 1)),
        ((6, 7), "f4", {"modality": "image"}, "image", (6, 7, 1)),
        ((6, 7), "f4", {"modality": "series"}, "series", (6, 7)),
        ((2, 7), "f4", {"channels_first": True}, "series", (7, 2)),
        ((6, 7, 3), "f4", {}, "image", (6, 7, 3)),
        ((3, 6, 7), "u1", {}, "image", (6, 7, 3)),
        ((5, 6, 7), "u1", {}, "volume", (5, 6, 7, 1)),
        ((5, 6, 7), "u1", {"modality": "image"}, "image", (5, 6, 7)),
        ((5, 6, 7, 2), "f2", {}, "volume", (5, 6, 7, 2)),
    ],
)
def test_what_an_arrays_axes_mean(shape, dtype, options, kind, expected):
    x = np.random.default_rng(0).uniform(0, 255, (30, *shape)).astype(dtype)
    dataset = Arrays(x, Y, **options).load()
    assert (dataset.kind, dataset.shape) == (kind, expected)
    reference = np.moveaxis(x, 1, -1) if expected[-1] == shape[0] else x.reshape(30, *expected)
    np.testing.assert_allclose(dataset.train.x, reference[dataset.train.rows], rtol=1e-6)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X.reshape(30, 3, 4), Y, "data.modality=image or data.modality=series"),
        (X, Y[:29], "a label for each sample"),
        (X, np.zeros(30), "two classes"),
        (X.astype(str), Y, "real numbers"),
        (X, np.ones((30, 2)), "several labels"),
        (np.tile(X, (3, 1)), np.arange(90) % 30 + 20, "classes or quantities"),
    ],
)
def test_unusable_arrays_are_explained(x, y, message):
    with pytest.raises(DataError, match=message):
        Arrays(x, y).load()


def test_classes_are_in_natural_order_however_they_are_given():
    assert Arrays(X, np.array(["c10", "C2", "c1"])[Y]).load().class_names == ("c1", "C2", "c10")
    assert Arrays(X, np.array([10.0, -1, 2])[Y]).load().class_names == ("-1", "2", "10")
    assert Arrays(X, np.eye(3)[Y]).load().fingerprint == Arrays(X, Y).load().fingerprint
    named = Arrays(X, Y, class_names="z,y,x").load()
    assert named.class_names == ("z", "y", "x") and (named.test.y == Y[named.test.rows]).all()
    with pytest.raises(RecipeError, match="classes 0 to 1"):
        Arrays(X, Y, class_names="z,y").load()


def test_missing_values_are_named_together_and_can_be_skipped():
    x, y = X.copy(), Y.astype(float)
    x[4, 2], x[7, 0], y[9] = np.nan, 1e300, np.nan
    with pytest.raises(DataError, match=r"(?s)no label in sample 9.*samples 4, 7"):
        Arrays(x, y).load()
    dataset = Arrays(x, y, skip_unreadable=True).load()
    assert sum(summarize(dataset).splits.values()) == 27 and dataset.class_names == ("0", "1", "2")
