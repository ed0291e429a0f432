"""What every layer over spatial axes shares: its rank, its data format and its output shape."""

from typing import Any

import keras
from keras import ops

from kcnn.layers.arguments import LayerError, check_choice
from kcnn.layers.geometry import Shape, Tensor, Window

register = keras.saving.register_keras_serializable(package="kcnn")


class SpatialLayer(keras.layers.Layer):
    """Takes its rank from its input. Subclasses see channels-last shapes and tensors only."""

    def __init__(self, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = check_choice(
            "data_format",
            data_format or keras.config.image_data_format(),
            ("channels_last", "channels_first"),
        )

    def prepare(self, sizes: Shape, channels: int) -> None:
        """Give each argument one value an axis, and create the weights."""
        raise NotImplementedError

    def transform(self, x: Tensor, training: bool) -> Tensor:
        """Map (batch, *sizes, channels) to the output."""
        raise NotImplementedError

    def output_sizes(self, sizes: Shape) -> Shape:
        raise NotImplementedError

    def output_channels(self, channels: int) -> int:
        return channels

    def build(self, input_shape: Shape) -> None:
        sizes, channels = self._split(input_shape)
        self.output_sizes(sizes)  # Refuses an input that is too small.
        self.prepare(sizes, channels)
        channel_axis = -1 if self.data_format == "channels_last" else 1
        self.input_spec = keras.InputSpec(ndim=len(input_shape), axes={channel_axis: channels})

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        self.compute_output_shape(tuple(inputs.shape))  # Sizes may differ from those at build.
        x = ops.cast(inputs, self.compute_dtype)
        if self.data_format == "channels_last":
            return self.transform(x, bool(training))
        spatial = range(1, len(x.shape) - 1)
        y = self.transform(ops.transpose(x, (0, *(a + 1 for a in spatial), 1)), bool(training))
        return ops.transpose(y, (0, len(x.shape) - 1, *spatial))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        sizes, channels = self._split(input_shape)
        if self.data_format == "channels_last":
            return (input_shape[0], *self.output_sizes(sizes), self.output_channels(channels))
        return (input_shape[0], self.output_channels(channels), *self.output_sizes(sizes))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "data_format": self.data_format}

    def fit_window(self, window: Window, sizes: Shape) -> Shape:
        """The output sizes, provided that the window fits."""
        outputs = window.output_sizes(sizes)
        if any(size is not None and size < 1 for size in outputs):
            raise LayerError(
                f"The input of {type(self).__name__} must be at least as large as its window, "
                f"{window.spans}, under {window.padding!r} padding. Received: sizes {sizes}"
            )
        return outputs

    def _split(self, shape: Shape) -> tuple[Shape, int]:
        last = self.data_format == "channels_last"
        channels = shape[-1 if last else 1] if 3 <= len(shape) <= 5 else None
        if channels is None:
            raise LayerError(
                f"The input of {type(self).__name__} must have a batch axis, 1 to 3 spatial axes "
                f"and a known number of channels. Received: shape {tuple(shape)}"
            )
        return tuple(shape[1:-1] if last else shape[2:]), channels
