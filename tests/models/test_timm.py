"""Needs the `pretrained` extra, and Hugging Face for timm/resnet18.a1_in1k."""

import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from sklearn.datasets import load_sample_images

import kcnn
from kcnn import data, models
from kcnn.models import build_model

keras_hub, hub = map(pytest.importorskip, ("keras_hub", "huggingface_hub"))

NAME = "timm/resnet18.a1_in1k"


def test_a_folders_features_are_the_hubs_under_the_published_normalisation():
    temple, flower = load_sample_images().images
    x = np.stack(
        [keras.ops.image.resize(it, (224, 336), antialias=True) for it in (temple, flower)]
    )
    x = x.round().astype("uint8")
    dataset = data.Arrays(
        np.concatenate([x, x // 2, x // 3]), [0, 1] * 3, test=0, validation=0
    ).load()
    file = Path(hub.hf_hub_download(NAME, "model.safetensors"))
    config = Path(hub.hf_hub_download(NAME, "config.json"))
    model = build_model(models.Pretrained(NAME, weights=file.parent, levels=1), dataset)
    features = keras.Model(model.input, model.get_layer("head_level1").output)(x).numpy()
    published = json.loads(config.read_text())["pretrained_cfg"]
    scaled = (x / 255 - published["mean"]) / published["std"]
    expected = keras_hub.models.Backbone.from_preset(f"hf://{NAME}")(scaled).numpy()
    np.testing.assert_allclose(features, expected.mean(axis=(1, 2)), atol=1e-3)


def test_one_override_trains_on_small_grey_images_and_the_run_needs_no_extra(folder):
    changes = {"model": "pretrained", "model.size": 64, "data.train_size": 200}
    result = kcnn.train("digits", changes)
    assert result.metrics["test_accuracy"] > 0.85
    program = (
        "import sys; sys.modules['keras_hub'] = None; import kcnn; "
        f"print(kcnn.evaluate({result.run_id!r}).metrics['test_loss'])"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert float(printed.stdout) == pytest.approx(result.metrics["test_loss"], rel=1e-3)
