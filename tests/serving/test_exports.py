import json
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import kcnn
from kcnn import layers
from kcnn.internals import list_layers
from kcnn.models.neighbours import NeighbourVote
from kcnn.models.slots import ACTIVATIONS, CONVOLUTIONS, POOLINGS
from kcnn.serving import ExportError, exports, litert
from kcnn.serving.formats import FORMATS
from tests.serving.forms import long_table
from tests.serving.projects import (
    PETS,
    draw_pets,
    run_python,
    save_untrained,
    scramble,
    write_images,
)

WITHOUT_KCNN = """
import sys
import numpy as np

sys.modules["kcnn"] = sys.modules["keras"] = None
x = np.load("x.npy")

import json, runpy
files = [f"{n}.png" for n in range(len(x))]
for name in "m_onnx", "m_litert", "saved_savedmodel":
    script = __import__(name)
    np.save(name, script.run(script.prepare(files)))
print(json.dumps(script.predict(files)))
sys.argv[1:] = files[:1]
runpy.run_path("m_onnx.py", run_name="__main__")

import onnxruntime
np.save("onnx.npy", onnxruntime.InferenceSession("m.onnx").run(["output"], {"input": x})[0])
from ai_edge_litert.interpreter import Interpreter
for name in "m.tflite", "int8.tflite":
    np.save(name + ".npy", Interpreter(name).get_signature_runner()(input=x)["output"])
import tensorflow as tf
loaded = tf.saved_model.load("saved")
np.save("saved.npy", loaded.signatures["serving_default"](input=x)["output"])
"""


def list_files(folder="."):
    return sorted(path.name for path in Path(folder).iterdir() if path.name != "mlruns")


def test_exports_run_without_kcnn(pets, command, tmp_path, monkeypatch):
    x, y = draw_pets(7, 1)
    wanted = np.asarray(kcnn.load_model(pets)(x))
    for name, *options in [
        ["m.keras"],
        ["m.onnx"],
        ["m.tflite", "--format", "litert"],
        ["saved", "--format", "savedmodel"],
        ["int8.tflite", "--int8"],
    ]:
        printed = command("export", "pets", "-o", tmp_path / name, "--json", *options)
        assert (printed.code, printed.err) == (0, "")
        result = json.loads(printed.out)
        card = json.loads(Path(result["card"]).read_text())
        assert (card["class_names"], card["input_shape"]) == (PETS, [12, 10, 3])
        assert result["compared_on"] == "data" and result["difference"] < 1e-5
    assert result["int8"]["float32"]["accuracy"] == pets.metrics["test_accuracy"]
    assert result["int8"]["int8"]["accuracy"] > 0.9 and card["int8"] == result["int8"]

    monkeypatch.chdir(tmp_path)
    assert len(list_files()) == 14
    np.save("x.npy", x.astype("float32"))
    write_images([tmp_path / f"{n}.png" for n in range(len(x))], x)
    labels, line = run_python(WITHOUT_KCNN).stdout.splitlines()
    assert json.loads(labels) == [PETS[label] for label in y] and line == f"0.png\t{PETS[0]}"
    for name in "onnx", "m.tflite", "saved", "m_onnx", "m_litert", "saved_savedmodel":
        np.testing.assert_allclose(np.load(f"{name}.npy"), wanted, atol=1e-5)
    np.testing.assert_allclose(keras.saving.load_model("m.keras")(x), wanted, atol=1e-6)
    assert 0 < np.abs(np.load("int8.tflite.npy") - wanted).max() < 0.1
    assert (np.load("int8.tflite.npy").argmax(axis=1) == y).all()
    for file in "m.onnx", "m.tflite", "saved/saved_model.pb":
        assert b"batchnorm" not in Path(file).read_bytes().lower()


def every_layer(shape):
    """Side by side, so that one conversion covers all and none can hide another's fault."""
    rank, x = len(shape) - 1, keras.Input(shape)
    convolve = {"filters": 2, "kernel_size": 2, "padding": "same"}
    dilate = {"filters": 2, "kernel_size": 2, "padding": "valid", "dilation_rate": 2}
    skipped = ("mixed_fixed", "mixed_random")  # at inference, as "mixed"
    branches = [
        *(make(rank, **convolve) for make in CONVOLUTIONS.values()),
        *(CONVOLUTIONS[name](rank, **dilate) for name in ("standard", "mlp", "spectral")),
        *(make(rank, pool_size=2) for name, make in POOLINGS.items() if name not in skipped),
        layers.MaxPooling(3, 2, "causal"),
        layers.AveragePooling(2, padding="same"),
        layers.RandomizedReLU(),
    ]
    if rank == 1:  # these are the same in every rank, or have only one
        branches += [
            *(make(rank) for make in ACTIVATIONS.values()),
            keras.layers.LSTM(2, return_sequences=True),
            keras.layers.Bidirectional(keras.layers.GRU(2)),
            keras.Sequential([keras.layers.Flatten(), NeighbourVote(9, 2, 3, logits=False)]),
        ]
    flat = [keras.layers.Flatten()(branch(x)) for branch in branches]
    return scramble(keras.Model(x, keras.layers.Concatenate()(flat)))


@pytest.mark.parametrize("shape", [(4, 2), (5, 4, 2), (5, 4, 3, 2)], ids=["1-D", "2-D", "3-D"])
def test_every_layer_exports(shape, tmp_path):
    model = every_layer(shape)
    public = {getattr(layers, name) for name in layers.__all__}
    classes = {each for each in public if isinstance(each, type) and issubclass(each, keras.Layer)}
    assert classes <= set(map(type, list_layers(model)))
    x = np.random.default_rng(0).normal(size=(3, *shape)).astype("float32")
    wanted = model(x)
    for name in "onnx", "litert":  # the latter by way of a SavedModel
        FORMATS[name].write(model, tmp_path / name)
        np.testing.assert_allclose(FORMATS[name].open(tmp_path / name)(x), wanted, atol=2e-5)


def test_a_forecast_exports_and_int8_keeps_its_small_channel(store):
    table = long_table(np.random.default_rng(0))
    table.to_csv("load.csv", index=False)
    options = {"target": ("load", "heat"), "window": 8, "horizon": 3}
    changes = {f"data.{name}": value for name, value in options.items()}
    run = save_untrained("load.csv", changes | {"model.padding": "causal", "model.dilation": 2})
    x = run.dataset.test.x.astype("float32")
    wanted = np.asarray(run.model(x))
    kcnn.export(run, "m.onnx")
    np.testing.assert_allclose(FORMATS["onnx"].open(Path("m.onnx"))(x), wanted, rtol=1e-4)
    result = kcnn.export(run, "m.tflite", int8=True)
    found = litert.open_runner(result.path)(x)
    assert (np.abs(found - wanted) < 0.2 * table[["load", "heat"]].std().to_numpy()).all()
    error = np.abs(found - run.dataset.test.y).mean()
    assert result.int8.int8["mae"] == pytest.approx(error, rel=1e-3) and "mae" in repr(result)


def test_regression_from_arrays_is_checked_on_noise_and_int8_asks_for_data(store):
    random = np.random.default_rng(0)
    x, y = random.normal(1000, 5, (60, 8)), random.normal(1e6, 10, 60)
    run = save_untrained((x, y))
    assert kcnn.export(run, "m.tflite").compared_on == "noise"
    with pytest.raises(kcnn.KcnnError, match=r"int8 needs labelled samples.*--data"):
        kcnn.export(run, "m.tflite", int8=True)
    assert kcnn.export(run, "m.tflite", int8=True, data=(x + 1, y)).int8.samples == 45


class Cumulative(keras.Layer):
    def call(self, x):
        return tf.math.cumulative_logsumexp(x, axis=1)

    def compute_output_shape(self, shape):
        return shape


class InPython(Cumulative):
    def call(self, x):
        return tf.ensure_shape(tf.numpy_function(np.tanh, [x], "float32"), x.shape)


@pytest.mark.parametrize(
    ("changes", "causes", "working"),
    [
        (
            {"model.pooling": "spectral"},
            dict.fromkeys(["onnx", "litert"], r"block1_pool \(SpectralPooling\) needs a Fourier"),
            "savedmodel",
        ),
        (
            {"model.activation": Cumulative},
            dict.fromkeys(["onnx", "litert"], "has no .*CumulativeLogsumexp"),
            "savedmodel",
        ),
        ({"model.activation": InPython}, {"savedmodel": r"\(InPython\) calls back"}, "keras"),
    ],
    ids=["fft", "unknown operation", "python"],
)
def test_what_cannot_export_is_refused_with_its_cause(store, capfd, changes, causes, working):
    x = np.random.default_rng(0).normal(size=(20, 4099))
    run = save_untrained((x, np.arange(20) % 2), changes)
    for name, cause in causes.items():
        with pytest.raises(ExportError, match=cause):
            kcnn.export(run, "model", format=name)
    assert list_files() == [] and capfd.readouterr() == ("", "")
    assert kcnn.export(run, f"model{FORMATS[working].suffix}", format=working).difference < 1e-4


def test_a_long_recurrence_is_refused_for_litert(store):
    x = np.random.default_rng(0).normal(size=(20, 513))
    run = save_untrained((x, np.arange(20) % 2), {"model": "gru", "model.units": 2})
    with pytest.raises(ExportError, match=r"recurrent1 \(GRU\).*513 steps.*ONNX"):
        kcnn.export(run, "m.tflite")


def test_a_file_with_other_answers_is_not_kept_and_the_earlier_one_stays(
    pets, tmp_path, monkeypatch
):
    def write_wrongly(model, path):
        keras.Model(model.input, model.output * 0.99).save(path)

    before = kcnn.export(pets, tmp_path / "m.keras").path.read_bytes()
    monkeypatch.setitem(FORMATS, "keras", replace(FORMATS["keras"], write=write_wrongly))
    with pytest.raises(ExportError, match="answers differ"):
        kcnn.export(pets, tmp_path / "m.keras")
    assert list_files(tmp_path) == ["m.keras", "m.keras.json"]
    assert (tmp_path / "m.keras").read_bytes() == before


def test_int8_that_ruins_a_model_is_refused(pets, tmp_path, monkeypatch):
    quantise = litert.quantise
    monkeypatch.setattr(litert, "quantise", lambda m, path, x: quantise(m, path, x[:1] * 1e6))
    with pytest.raises(ExportError, match="trivial baseline"):
        kcnn.export(pets, tmp_path / "m.tflite", int8=True)
    assert list_files(tmp_path) == []


def test_only_an_earlier_export_is_replaced(store):
    run = save_untrained("digits")
    for _ in range(2):
        kcnn.export(run, "out/saved", format="savedmodel")
    for mine in "out/saved/notes.txt", "out/m.onnx", "out/m.tflite.json":
        Path(mine).write_text("mine")
    for path, name in ("saved", "savedmodel"), ("m.onnx", None), ("m.tflite", None), ("", "onnx"):
        with pytest.raises(ExportError, match="not just an earlier export"):
            kcnn.export(run, f"out/{path}", format=name)
    with pytest.raises(ExportError, match="Cannot write"):
        kcnn.export(run, "out/m.onnx/m.keras")
    assert list_files("out") == [
        "m.onnx",
        "m.tflite.json",
        "saved",
        "saved.json",
        "saved_savedmodel.py",
    ]
    assert Path("out/saved/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("m", {}, "Give a format"),
        ("m", {"format": "tflite"}, "no format 'tflite'"),
        ("m.onnx", {"format": "litert"}, r"ends in \.tflite"),
        ("m.h5", {"format": "keras"}, r"ends in \.keras"),
        ("m.onnx", {"int8": True}, "LiteRT alone"),
    ],
)
def test_options_at_odds_are_refused(store, path, options, message):
    with pytest.raises(ExportError, match=message):
        kcnn.export("any", path, **options)


def test_a_missing_extra_is_named(store, monkeypatch):
    monkeypatch.setattr(exports, "find_spec", lambda name: None)
    with pytest.raises(ExportError, match=r"kcnn\[export\]"):
        kcnn.export("any", "m.onnx")
