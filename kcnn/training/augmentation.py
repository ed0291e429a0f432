"""Random changes to a batch, in any rank: NumPy draws them, and one compiled pass applies them."""

import itertools
import math
from functools import cache
from typing import Annotated, Any, Literal

import numpy as np
import tensorflow as tf
from pydantic import Field, NonNegativeFloat, field_validator
from scipy.spatial.transform import Rotation

from kcnn.config import Options
from kcnn.data import Dataset
from kcnn.errors import RecipeError
from kcnn.models.architecture import Rate

Draws = dict[str, np.ndarray]

# A cubic through four points an axis is smooth, and reproduces any affine map exactly.
_CONTROL_POINTS = np.linspace(-1, 1, 4)
_BENDING = ("scale", "rotation", "elastic", "time_warp")
_MOVING = ("flip", "translation", "time_shift", *_BENDING)


class Augmentation(Options):
    """Each strength is the most that is drawn. Lengths are shares of the sample's size."""

    flip: Literal["horizontal", "vertical", "all"] | None = None  # the last, first or every axis
    translation: Rate = 0.0  # by whole cells
    scale: Rate = 0.0
    rotation: Annotated[float, Field(ge=0, le=180)] = 0.0  # degrees
    elastic: Rate = 0.0
    time_shift: Rate = 0.0  # translation along the first axis alone
    time_warp: Rate = 0.0  # elastic deformation along the first axis alone
    brightness: NonNegativeFloat = 0.0  # in standard deviations of the data
    contrast: Rate = 0.0
    noise: NonNegativeFloat = 0.0  # in standard deviations of the data
    cutout: Rate = 0.0  # the side of a box that is set to the data's mean
    mixup: NonNegativeFloat = 0.0  # alpha of the beta distribution

    @field_validator("flip", mode="before")
    @classmethod
    def _read_switch(cls, value: Any) -> Any:
        return {"true": "horizontal", "false": None}.get(str(value).lower(), value)

    def _uses(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name)]

    def check(self, dataset: Dataset) -> None:
        sizes = dataset.shape[:-1]
        if self.rotation and len(sizes) == 1:
            raise RecipeError("training.augmentation.rotation needs two or three spatial axes.")
        if dataset.task == "forecast" and (used := self._uses(*_MOVING, "brightness", "contrast")):
            raise RecipeError(
                f"training.augmentation.{used[0]} would change what a forecast's target should "
                "be. Use noise, cutout or mixup."
            )

    def draw(
        self, rng: np.random.Generator, shape: tuple[int, ...], deviation: np.ndarray
    ) -> Draws:
        """What `augment` needs for one batch of this shape, (batch, *sizes, channels)."""
        batch, *sizes, _ = shape
        each = (batch, *[1] * (len(shape) - 1))
        draws = {}
        if self._uses(*_BENDING):
            draws["warp"] = self._draw_warp(rng, batch, np.array(sizes))
        elif self._uses(*_MOVING):
            draws["move"] = np.stack(self._draw_move(rng, batch, np.array(sizes)), axis=1)
        if self.contrast:
            draws["gain"] = 1 + rng.uniform(-self.contrast, self.contrast, each)
        if self.brightness:
            draws["offset"] = rng.uniform(-self.brightness, self.brightness, each) * deviation
        if self.noise:
            draws["noise"] = rng.standard_normal(shape, "float32") * (self.noise * deviation)
        if self.cutout:
            sides = np.maximum(1, np.round(self.cutout * np.array(sizes)))
            starts = rng.integers(0, sizes, (batch, len(sizes))) - sides // 2
            draws["box"] = np.stack([starts, starts + sides], axis=1)
        if self.mixup:
            draws["share"] = rng.beta(self.mixup, self.mixup, each)
        return {name: values.astype("float32", copy=False) for name, values in draws.items()}

    def _draw_move(
        self, rng: np.random.Generator, batch: int, sizes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each axis's direction, 1 or -1, and its shift in cells."""
        signs = np.ones((batch, len(sizes)))
        if self.flip:
            axes = {"horizontal": slice(-1, None), "vertical": slice(1), "all": slice(None)}
            flipped = signs[:, axes[self.flip]]
            flipped -= 2 * (rng.random(flipped.shape) < 0.5)
        shares = np.full(len(sizes), self.translation)
        shares[0] += self.time_shift
        reach = np.maximum(np.round(shares * sizes), shares > 0).astype(int)
        return signs, rng.integers(-reach, reach + 1, signs.shape)

    def _draw_warp(self, rng: np.random.Generator, batch: int, sizes: np.ndarray) -> np.ndarray:
        """The cell of the input that each control point shows: (batch, 4, ..., rank)."""
        rank, half = len(sizes), (sizes - 1) / 2
        signs, shifts = self._draw_move(rng, batch, sizes)
        points = np.array(list(itertools.product(_CONTROL_POINTS, repeat=rank))) * half
        zoom = 1 + rng.uniform(-self.scale, self.scale, (batch, 1, 1))
        moved = points * signs[:, None] / zoom
        if self.rotation:
            moved = moved @ self._draw_rotations(rng, batch, rank)
        bend = np.full(rank, self.elastic)
        bend[0] += self.time_warp
        moved += rng.uniform(-1, 1, moved.shape) * bend * sizes + shifts[:, None] + half
        return moved.reshape(batch, *[len(_CONTROL_POINTS)] * rank, rank)

    def _draw_rotations(self, rng: np.random.Generator, batch: int, rank: int) -> np.ndarray:
        axes = rng.standard_normal((batch, 3)) if rank == 3 else np.array([[0.0, 0.0, 1.0]])
        angles = np.radians(rng.uniform(-self.rotation, self.rotation, (batch, 1)))
        vectors = angles * axes / np.linalg.norm(axes, axis=1, keepdims=True)
        return Rotation.from_rotvec(vectors).as_matrix()[:, :rank, :rank]


def mix(values: Any, partners: Any, share: Any) -> Any:
    """Mixup, for inputs and for targets. A sample's partner is its mirror in the batch."""
    return partners + share * (values - partners)


@tf.function(jit_compile=True, autograph=False)
def augment(raw: tf.Tensor, draws: dict[str, tf.Tensor], mean: tf.Tensor) -> tf.Tensor:
    """A batch in raw units, changed as drawn. The edge's values fill what moves in from outside."""
    batch, *sizes, _ = raw.shape
    spatial = range(1, len(sizes) + 1)
    each = (batch, *[1] * len(sizes))
    cells = [
        _along(np.arange(size, dtype="float32"), axis, sizes) for axis, size in enumerate(sizes)
    ]

    def rows(name: str) -> list[list[tf.Tensor]]:
        """The two numbers that each sample has for each axis."""
        axes = tf.unstack(draws[name], axis=2)
        return [[tf.reshape(row, each) for row in tf.unstack(pair, axis=1)] for pair in axes]

    if "warp" in draws:
        x = _interpolate(raw, _expand(draws["warp"], sizes))
    elif "move" in draws:
        middles = [(size - 1) / 2 for size in sizes]
        moves = zip(cells, middles, rows("move"), strict=True)
        x = _look_up(raw, [(at - mid) * sign + mid + shift for at, mid, (sign, shift) in moves])
    else:
        x = tf.cast(raw, tf.float32)
    if "gain" in draws:
        level = tf.reduce_mean(x, axis=list(spatial), keepdims=True)
        x = level + draws["gain"] * (x - level)
    for name in "offset", "noise":
        if name in draws:
            x += draws[name]
    if "box" in draws:
        inside = tf.constant(True)
        for at, (start, end) in zip(cells, rows("box"), strict=True):
            inside &= (start <= at) & (end > at)
        x = tf.where(inside[..., None], mean, x)
    return mix(x, x[::-1], draws["share"]) if "share" in draws else x


def _along(values: np.ndarray, axis: int, sizes: list[int]) -> tf.Tensor:
    return tf.constant(values.reshape([1, *(-1 if a == axis else 1 for a in range(len(sizes)))]))


@cache
def _cubic(size: int) -> np.ndarray:
    """The (4, size) matrix from values at the control points to values at every cell."""
    degree = len(_CONTROL_POINTS)
    powers = np.vander(np.linspace(-1, 1, size), degree)
    return (powers @ np.linalg.inv(np.vander(_CONTROL_POINTS, degree))).T.astype("float32")


def _expand(control: tf.Tensor, sizes: list[int]) -> list[tf.Tensor]:
    """Each axis's coordinate for every cell: `rank` tensors of shape (batch, *sizes)."""
    for size in sizes:
        control = tf.tensordot(control, _cubic(size), axes=[[1], [0]])
    return tf.unstack(control, axis=1)


def _look_up(raw: tf.Tensor, coordinates: list[tf.Tensor]) -> tf.Tensor:
    batch, *sizes, channels = raw.shape
    index = tf.reshape(tf.range(batch), (batch, *[1] * len(sizes)))
    for at, size in zip(coordinates, sizes, strict=True):
        index = index * size + tf.clip_by_value(tf.cast(at, tf.int32), 0, size - 1)
    return tf.cast(tf.gather(tf.reshape(raw, (-1, channels)), index), tf.float32)


def _interpolate(raw: tf.Tensor, coordinates: list[tf.Tensor]) -> tf.Tensor:
    neighbours = []
    for at in coordinates:
        below = tf.floor(at)
        neighbours.append([(below, 1 - (at - below)), (below + 1, at - below)])
    return sum(
        _look_up(raw, [at for at, _ in corner])
        * tf.expand_dims(math.prod(weight for _, weight in corner), -1)
        for corner in itertools.product(*neighbours)
    )
