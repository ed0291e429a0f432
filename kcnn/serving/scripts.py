"""The Python file beside an export, which turns raw inputs into answers without kcnn.

It holds the very source that prepared the training samples, so the two cannot drift apart. Names
of classes and columns stay in the card: the only text of the user's in it is the model's file name.
"""

import inspect
import re
from importlib import import_module
from pathlib import Path

from jinja2 import Template

from kcnn.data.reading import Reading
from kcnn.data.series import resize_series

_RUNTIMES = {"onnx": "onnxruntime", "litert": "ai-edge-litert", "savedmodel": "tensorflow"}
_CONVERTERS = {"image": "pixels", "sound": "waves"}

_SCRIPT = '''\
"""Runs the exported model beside this file. It needs no kcnn:

    pip install numpy {{ runtime }}{{ {"image": " pillow", "sound": " soundfile soxr"}[form] }}
{% if converter %}
    python {{ module }}.py FILE...
{% endif %}

In Python:

    from {{ module }} import predict
    labels_or_values = predict({{ "files" if converter else "inputs" }})
"""

import json
{% if format == "onnx" %}
import os
{% endif %}
{% if converter %}
import sys
{% endif %}
from functools import cache
from pathlib import Path
{{ converter or "\\nimport numpy as np" }}


MODEL = Path(__file__).with_name({{ file }})
CARD = json.loads(Path(f"{MODEL}.json").read_text())
READING = CARD["reading"]


def predict(inputs):
    """A class name, or else an array of values, for each sample. See `prepare` for `inputs`."""
    outputs = run(prepare(inputs))
    if CARD["class_names"]:
        return [CARD["class_names"][index] for index in outputs.argmax(axis=1)]
    return outputs


{% if form == "image" %}
def prepare(files):
    """Samples from paths, or from files that are open for binary reading."""
    convert, samples = ImageConverter(READING), []
    for file in files if isinstance(files, (list, tuple)) else [files]:
        with Image.open(file, formats=FORMATS) as image:
            samples.append(convert(image))
    return samples
{% elif form == "sound" %}
def prepare(files):
    """Samples from paths, or from files that are open for binary reading."""
    convert, samples = SoundConverter(READING), []
    for file in files if isinstance(files, (list, tuple)) else [files]:
        with soundfile.SoundFile(file) as sound:
            samples.append(convert(sound))
    return samples
{% elif form == "windows" %}
def prepare(table):
    """Samples from a DataFrame, or a dict of columns, with the names in READING["columns"].

    Its rows are one series without gaps, oldest first. A forecast takes the last window, and any
    other model takes each window, or one for each stride if it was trained with data.stride.
    """
    values = np.column_stack([table[name] for name in READING["columns"]])
    windows = np.lib.stride_tricks.sliding_window_view(values, READING["shape"])[:, 0]
    return windows[-1:] if READING["horizon"] else windows[:: READING["options"].get("stride")]
{% elif form == "ragged" %}
{{ resize }}

def prepare(series):
    """Samples from a list of (steps, channels) arrays, each of any length."""
    arrays = (np.reshape(each, (len(each), -1)) for each in series)
    return [resize_series(each, READING["shape"][0], READING["resize"]) for each in arrays]
{% elif form == "rows" %}
def prepare(table):
    """Samples from a DataFrame, or a dict of columns, with the names in READING["columns"]."""
    values = np.column_stack([table[name] for name in READING["columns"]])
    return values.reshape(-1, *READING["shape"])
{% else %}
def prepare(x):
    """Samples from a stack of arrays in the layout and the units of the training data."""
    x = np.moveaxis(x, 1, -1) if READING["channels_first"] else np.asarray(x)
    return x[..., None] if x.ndim == len(READING["shape"]) else x
{% endif %}


def run(samples):
    """Probabilities in the order of CARD["class_names"], or values in the data's own units."""
    x = np.asarray(samples, np.float32)
    if list(x.shape[1:]) != CARD["input_shape"] or not np.isfinite(x).all():
        raise ValueError(f"Expected {CARD['expects']} and no missing values; got {x.shape}.")
    return np.concatenate([load()(x[start : start + 64]) for start in range(0, len(x), 64)])


@cache
def load():
{% if format == "onnx" %}
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    session = onnxruntime.InferenceSession(MODEL)
    return lambda x: session.run(None, {"input": x})[0]
{% elif format == "litert" %}
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(model_content=MODEL.read_bytes()).get_signature_runner()
    return lambda x: runner(input=x)["output"]
{% else %}
    import tensorflow as tf

    loaded = tf.saved_model.load(str(MODEL))
    return lambda x: loaded.signatures["serving_default"](input=x)["output"].numpy()
{% endif %}
{% if converter %}


if __name__ == "__main__":
    for file in sys.argv[1:]:
        print(file, *predict(file), sep="\\t")
{% endif %}
'''


def name_script(model: Path, format: str) -> Path | None:
    """A name that Python can import. A Keras file needs kcnn anyway, and gets no script."""
    stem = re.sub(r"[^a-zA-Z0-9]+", "_", model.stem).strip("_")
    name = stem if stem[:1].isalpha() else f"model_{stem}".rstrip("_")
    return model.parent / f"{name}_{format}.py" if format in _RUNTIMES else None


def compose_script(script: Path, model: Path, format: str, reading: Reading) -> str:
    form = _choose_form(reading)
    converter = ""
    if form in _CONVERTERS:
        source = inspect.getsource(import_module(f"kcnn.data.{_CONVERTERS[form]}"))
        converter = source.split('"""', 2)[2].strip()  # less its docstring
    return Template(_SCRIPT, trim_blocks=True, keep_trailing_newline=True).render(
        module=script.stem,
        file=ascii(model.name),
        format=format,
        runtime=_RUNTIMES[format],
        form=form,
        converter=converter,
        resize=inspect.getsource(resize_series),
    )


def _choose_form(reading: Reading) -> str:
    if reading.takes_files:
        return reading.kind
    if reading.horizon is not None:
        return "windows"
    if reading.resize:
        return "ragged"
    # Without a header, a table's columns are called 1, 2, 3...
    return "rows" if reading.columns and not reading.columns[0].isdecimal() else "arrays"
