"""`check_layer`: the conformance suite that kcnn's layers pass, for your own layers too."""

import inspect
import json
import tempfile
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from kcnn.layers.arguments import check_choice
from kcnn.layers.fusion import as_program, pull_back


def check_layer(
    layer: keras.layers.Layer, input_shape: Sequence[int], *, skip: Collection[str] = ()
) -> None:
    """Raise an AssertionError that names the first check that the layer fails.

    The checks run on copies made from the layer's config, and reset Keras's global seed.

    Args:
        layer: Any Keras layer with one input and one output.
        input_shape: A small shape in the layer's data format, with the batch size first.
        skip: Checks to leave out, from "config", "shapes", "seeds", "saving", "gradients",
            "precision", "execution" and "data_format".
    """
    for name in skip:
        check_choice("skip", name, list(_CHECKS))
    for name, check in _CHECKS.items():
        if name in skip:
            continue
        try:
            check(_Subject(layer, input_shape))
        except Exception as error:
            message = f"{type(layer).__name__} fails the {name!r} check: {error}"
            raise AssertionError(message) from error


class _Subject:
    """A built copy of the layer, and an input for it."""

    def __init__(self, original: keras.layers.Layer, shape: Sequence[int]) -> None:
        self.original, self.random = original, np.random.default_rng(0)
        self.x = self.noise(shape)
        self.layer = self.copy(self.x)
        # Away from zeros and ones, which hide mistakes.
        for weight in self.layer.trainable_weights:
            weight.assign(weight + 0.1 * abs(self.noise(weight.shape)))

    def noise(self, shape: Sequence[int]) -> np.ndarray:
        return np.asarray(self.random.normal(size=tuple(shape)), "float32")

    def copy(self, x: np.ndarray, **changes: Any) -> keras.layers.Layer:
        layer = type(self.original).from_config(self.original.get_config() | changes)
        layer(keras.Input(x.shape[1:]))
        return layer

    def twin(self, x: np.ndarray, **changes: Any) -> keras.layers.Layer:
        layer = self.copy(x, **changes)
        _restore(layer, _state(self.layer))
        return layer

    def is_random(self) -> bool:
        first, *others = (_run(self.layer, self.x, training=True) for _ in range(4))
        return any((other != first).any() for other in others)


def _numpy(tensor: Any) -> np.ndarray:
    return np.asarray(ops.convert_to_numpy(tensor), "float32")


def _run(layer: keras.layers.Layer, x: np.ndarray, training: bool = False) -> np.ndarray:
    return _numpy(layer(x, training=training))


def _state(layer: keras.layers.Layer) -> list[np.ndarray]:
    return [variable.numpy().copy() for variable in layer.variables]


def _restore(layer: keras.layers.Layer, state: Sequence[np.ndarray]) -> None:
    for variable, value in zip(layer.variables, state, strict=True):
        variable.assign(value)


def _expect(holds: Any, problem: str) -> None:
    if not holds:
        raise AssertionError(problem)


def _expect_close(found: Any, wanted: Any, problem: str, tolerance: float = 2e-3) -> None:
    """The default tolerance leaves room for the reduced precision of a GPU's float32 products."""
    _expect(found.shape == wanted.shape, f"{problem}: shape {found.shape}, not {wanted.shape}")
    error = abs(found - wanted).max()
    _expect(error <= tolerance * abs(wanted).max() + 1e-6, f"{problem}, by up to {error:.3g}")


def as_function(
    layer: keras.layers.Layer, x: np.ndarray, training: bool = True
) -> tuple[Callable[..., Any], list[Any]]:
    """A built layer as a pure function of its input and trainable weights, and their values."""
    fixed = [(v, ops.array(v.numpy())) for v in layer.non_trainable_variables]

    def function(x: Any, *weights: Any) -> Any:
        with keras.StatelessScope([*zip(layer.trainable_variables, weights, strict=True), *fixed]):
            return layer(x, training=training)

    return function, [ops.array(x), *(ops.array(v.numpy()) for v in layer.trainable_variables)]


def _run_pure(layer: keras.layers.Layer, x: np.ndarray, training: bool = False) -> np.ndarray:
    function, values = as_function(layer, x, training)
    return _numpy(as_program(function)(*values))


def _both_ways(function: Callable[..., Any]) -> Callable[..., list[Any]]:
    """A function from an upstream gradient and the arguments to the output and the gradients."""

    def run(upstream: Any, *values: Any) -> list[Any]:
        y = function(*values)
        return [y, *pull_back(function, values, ops.cast(upstream, y.dtype))]

    return as_program(run)


def _knowing(layer: keras.layers.Layer) -> Any:
    """A scope in which Keras finds the layer's class, registered or not."""
    name = keras.saving.get_registered_name(type(layer))
    return keras.saving.custom_object_scope({name: type(layer)})


def _check_config(subject: _Subject) -> None:
    def text(layer: keras.layers.Layer) -> str:
        return json.dumps(keras.saving.serialize_keras_object(layer.get_config()))

    layer = subject.layer
    config = keras.saving.serialize_keras_object(layer)
    with _knowing(layer):
        restored = keras.saving.deserialize_keras_object(json.loads(json.dumps(config)))
    _expect(text(restored) == text(layer), "the config changes on a round trip")
    # A copy is made from the config, so only the original can show what the config leaves out.
    original = subject.original
    copy = layer if original.built else type(original).from_config(original.get_config())
    for base in type(original).__mro__:
        for name in inspect.signature(vars(base).get("__init__", lambda: None)).parameters:
            if isinstance(value := vars(original).get(name), int | float | str | tuple):
                _expect(np.array_equal(getattr(copy, name), value), f"the config loses `{name}`")


def _check_shapes(subject: _Subject) -> None:
    layer = subject.layer
    declared = tuple(layer(keras.Input(subject.x.shape[1:])).shape)
    for x, training in ((subject.x, False), (subject.x[:1], True)):
        shape = _run_pure(layer, x, training).shape
        _expect(shape == (len(x), *declared[1:]), f"it declares {declared} but gives {shape}")


def _check_seeds(subject: _Subject) -> None:
    layer, x = subject.layer, subject.x
    _expect((_run(layer, x) == _run(layer, x)).all(), "it is random at inference")
    state, first = _state(layer), _run(layer, x, training=True)
    _restore(layer, state)
    again = _run(layer, x, training=True)
    _expect((first == again).all(), "its variables do not hold its random state")
    outputs = []
    for _ in range(2):
        keras.utils.set_random_seed(1)
        outputs.append(_run(subject.copy(x), x, training=True))
    _expect(
        np.array_equal(outputs[0], outputs[1]), "keras.utils.set_random_seed does not reproduce it"
    )


def _check_saving(subject: _Subject) -> None:
    layer, x = subject.layer, subject.x
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        keras.Sequential([keras.Input(x.shape[1:]), layer]).save(path)
        with _knowing(layer):
            loaded = keras.saving.load_model(path)
    _expect_close(_run(loaded, x), _run(layer, x), "the reloaded output differs", 1e-6)


def _check_gradients(subject: _Subject) -> None:
    function, values = as_function(subject.layer, subject.x)
    names = ["the input", *(variable.name for variable in subject.layer.trainable_variables)]
    function, both_ways = as_program(function), _both_ways(function)
    middle, step = _numpy(function(*values)), 0.01
    for index, name in enumerate(names):
        direction = subject.noise(values[index].shape)
        ahead, behind = (
            _numpy(
                function(
                    *values[:index], ops.array(_numpy(values[index]) + move), *values[index + 1 :]
                )
            )
            for move in (step * direction, -step * direction)
        )
        slope = (ahead - behind) / (2 * step)
        scale = np.sqrt(np.mean(slope**2, where=slope != 0)) if slope.any() else 1
        # Leave out the outputs that crossed a kink or a jump, where differences say nothing.
        jumps = abs(ahead - 2 * middle + behind) / (2 * step)
        smooth = jumps <= 0.02 * np.minimum(scale, abs(slope)) + 1e-4
        _expect(smooth.any(), f"no output is smooth in {name}")
        upstream = (smooth * (subject.noise(slope.shape) + np.sign(slope))).astype("float32")
        gradient = _numpy(both_ways(ops.array(upstream), *values)[1 + index])
        found, wanted = np.sum(gradient * direction), np.sum(upstream * slope)
        _expect(
            abs(found - wanted)
            <= 0.03 * np.linalg.norm(upstream * slope) + 2e-3 * abs(wanted) + 1e-3,
            f"the slope in {name} is {wanted:.4g}, but its gradient gives {found:.4g}",
        )


def _check_precision(subject: _Subject) -> None:
    x, wanted = subject.x, _run(subject.layer, subject.x)
    for dtype, tolerance in (("float16", 0.01), ("bfloat16", 0.05)):
        layer = subject.twin(x, dtype=f"mixed_{dtype}")
        _expect(all(w.dtype == "float32" for w in layer.trainable_weights), "weights lose digits")
        _expect_close(_run_pure(layer, x), wanted, f"the {dtype} output differs", tolerance)
        function, (_, *weights) = as_function(layer, x)
        run = _both_ways(function)
        for sample in (x, 0 * x):
            results = run(ops.ones(wanted.shape), ops.array(sample), *weights)
            found = keras.backend.standardize_dtype(results[0].dtype)
            _expect(found == dtype, f"it gives {found} under mixed_{dtype}")
            finite = all(np.isfinite(_numpy(result)).all() for result in results)
            _expect(finite, f"an output or a gradient is not finite in {dtype}")


class _Offset(keras.layers.Layer):
    """Makes the input's gradient visible as a weight's update."""

    def build(self, shape: Sequence[int]) -> None:
        self.offset = self.add_weight(shape=shape[1:], initializer="zeros")

    def call(self, x: Any) -> Any:
        return x + self.offset


def _check_execution(subject: _Subject) -> None:
    x, is_random = subject.x, subject.is_random()
    model = keras.Sequential([keras.Input(x.shape[1:]), _Offset(), subject.layer])
    start, wanted = model.get_weights(), _run(model, x)
    target = subject.noise(wanted.shape)
    modes = {"eager": {"run_eagerly": True, "jit_compile": False}, "jit": {"jit_compile": True}}
    if keras.backend.backend() == "tensorflow":
        modes["graph"] = {"jit_compile": False}
    elif keras.backend.backend() == "torch":
        del modes["jit"]  # torch.compile needs a C++ compiler.
    updates = {}
    for mode, options in modes.items():
        model.compile(keras.optimizers.SGD(1.0), "mse", **options)
        _expect_close(model.predict_on_batch(x), wanted, f"the {mode} output differs")
        steps = []
        for _ in range(4 if is_random else 1):
            model.train_on_batch(x, target)
            moves = [(b - a).ravel() for a, b in zip(start, model.get_weights(), strict=True)]
            steps.append(np.concatenate(moves))
            model.set_weights(start)
        updates[mode] = steps[0]
        if is_random:  # A compiler may draw other numbers from the same seed.
            _expect(np.ptp(steps, axis=0).max() > 0, f"every {mode} step repeats one random draw")
        else:
            _expect_close(updates[mode], updates["eager"], f"the {mode} training step differs")


def _check_data_format(subject: _Subject) -> None:
    own = subject.layer.get_config().get("data_format")
    if own is None:
        return
    last = own == "channels_last"
    move = (-1, 1) if last else (1, -1)
    x = np.ascontiguousarray(np.moveaxis(subject.x, *move))
    other = subject.twin(x, data_format="channels_first" if last else "channels_last")
    wanted = np.moveaxis(_run(subject.layer, subject.x), *move)
    _expect_close(_run_pure(other, x), wanted, "the other format's output differs")
    declared = tuple(other(keras.Input(x.shape[1:])).shape)
    _expect(declared[1:] == wanted.shape[1:], f"it declares {declared} but gives {wanted.shape}")


_CHECKS = {
    "config": _check_config,
    "shapes": _check_shapes,
    "seeds": _check_seeds,
    "saving": _check_saving,
    "gradients": _check_gradients,
    "precision": _check_precision,
    "execution": _check_execution,
    "data_format": _check_data_format,
}
