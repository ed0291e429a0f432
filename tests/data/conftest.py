import numpy as np
import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("KCNN_CACHE", str(folder))
    return folder


@pytest.fixture
def write_images(tmp_path):
    """Writes a different 6 × 8 image under each name, and returns their pixels by name."""
    random = np.random.default_rng(0)

    def write(*names, shape=(6, 8, 3)):
        pixels = {name: random.integers(0, 256, shape, np.uint8) for name in names}
        for name, values in pixels.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(tmp_path / name, "PNG")
        return pixels

    return write


@pytest.fixture
def list_samples():
    """Every (split, class name or target, sample) of a data set."""

    def collect(dataset):
        return [
            (name, dataset.class_names[y] if dataset.class_names else y, x)
            for name in ("train", "validation", "test")
            if (split := getattr(dataset, name))
            for x, y in zip(split.x, split.y, strict=True)
        ]

    return collect
