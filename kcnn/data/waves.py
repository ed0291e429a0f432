"""A sound at one rate and length, as a log-mel spectrogram or as a wave.

Exports carry a copy of this file, so it imports nothing of kcnn's.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import soundfile
import soxr
from numpy.lib.stride_tricks import sliding_window_view

_WINDOW_SECONDS = 0.032
_LOWEST_HERTZ = 20
_SILENCE = 1e-6  # added to the power before the logarithm


class SoundConverter:
    """A short sound is centred in silence, and a long one gives its loudest part."""

    def __init__(self, reading: Mapping[str, Any]) -> None:
        *sizes, self.channels = reading["shape"]
        self.rate, self.length = reading["rate"], reading["clip_length"]
        self.transform = LogMel(self.rate, self.length, *sizes) if len(sizes) == 2 else None

    def __call__(self, sound: soundfile.SoundFile) -> np.ndarray:
        wave = sound.read(dtype="float32", always_2d=True)
        if not len(wave) or not np.isfinite(wave).all():
            raise ValueError("it holds NaN or infinite values" if len(wave) else "it is empty")
        if self.channels == 1:
            wave = wave.mean(axis=1, keepdims=True)
        elif wave.shape[1] not in (1, self.channels):
            raise ValueError(f"it has {wave.shape[1]} channels, not {self.channels}")
        if sound.samplerate != self.rate:
            wave = soxr.resample(wave, sound.samplerate, self.rate)
        clip = np.zeros((self.length, self.channels), np.float32)
        if len(wave) > self.length:
            energy = np.concatenate([[0], np.square(wave).sum(axis=1).cumsum(dtype=np.float64)])
            start = (energy[self.length :] - energy[: -self.length]).argmax()
            clip[:] = wave[start : start + self.length]
        else:
            start = (self.length - len(wave)) // 2
            clip[start : start + len(wave)] = wave
        return self.transform(clip) if self.transform else clip


class LogMel:
    """(samples, channels) to (frames, mels, channels): Hann windows and HTK's mel scale."""

    def __init__(self, rate: int, length: int, frames: int, mels: int) -> None:
        hop = length / frames
        self.width = max(round(_WINDOW_SECONDS * rate), round(2 * hop))
        self.starts = ((np.arange(frames) + 0.5) * hop).astype(int)
        self.window = np.hanning(self.width + 1)[:-1].astype(np.float32)
        self.points = 1 << (self.width - 1).bit_length()
        bounds = np.log1p(np.array([_LOWEST_HERTZ, rate / 2]) / 700)
        edges = 700 * np.expm1(np.linspace(bounds[0], bounds[1], mels + 2))
        while rate / self.points > edges[1] - edges[0]:  # or the lowest bands would be empty
            self.points *= 2
        hertz = np.fft.rfftfreq(self.points, 1 / rate)
        triangles = [np.interp(hertz, edges[at : at + 3], [0, 1, 0]) for at in range(mels)]
        self.filters = np.array(triangles, np.float32).T

    def __call__(self, clip: np.ndarray) -> np.ndarray:
        padded = np.zeros((clip.shape[1], len(clip) + self.width), np.float32)
        padded[:, self.width // 2 :][:, : len(clip)] = clip.T
        pieces = sliding_window_view(padded, self.width, axis=1)[:, self.starts] * self.window
        power = np.square(np.abs(np.fft.rfft(pieces, self.points)))
        return np.log(power @ self.filters + _SILENCE).transpose(1, 2, 0)
