"""Needs the `pretrained` extra, and Hugging Face for timm/resnet18.a1_in1k."""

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

pytest.importorskip("keras_hub")
hub, safetensors = pytest.importorskip("huggingface_hub"), pytest.importorskip("safetensors.numpy")

NAME = "timm/resnet18.a1_in1k"


def test_timms_own_classifier_recognises_photographs_from_our_features():
    temple, flower = load_sample_images().images
    x = np.stack(
        [keras.ops.image.resize(it, (224, 336), antialias=True) for it in (temple, flower)]
    )
    x = x.round().astype("uint8")
    dataset = data.Arrays(
        np.concatenate([x, x // 2, x // 3]), [0, 1] * 3, test=0, validation=0
    ).load()
    file = Path(hub.hf_hub_download(NAME, "model.safetensors"))
    hub.hf_hub_download(NAME, "config.json")
    model = build_model(models.Pretrained(NAME, weights=file.parent, levels=1), dataset)
    features = keras.Model(model.input, model.get_layer("head_level1").output)(x).numpy()
    weights = safetensors.load_file(file)
    guesses = (features @ weights["fc.weight"].T + weights["fc.bias"]).argmax(axis=1)
    assert guesses[0] in (442, 663, 698, 832)  # ImageNet's bell tower, monastery, palace and stupa
    assert guesses[1] == 985  # daisy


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
