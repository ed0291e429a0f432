"""Sound files at one rate and length, as log-mel spectrograms or as waves."""

from collections.abc import Sequence
from contextlib import suppress
from statistics import mode

import numpy as np
import soundfile
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from kcnn.data.decoding import Unreadable
from kcnn.data.limits import MAX_SECONDS, MAX_SOUND_VALUES
from kcnn.data.options import FileOptions
from kcnn.data.reading import Reading
from kcnn.errors import DataError, RecipeError

OPTIONS = {"features", "rate", "seconds", "channels", "frames", "mels"}

_HIGHEST_RATE = 16_000
_LONGEST_SECONDS = 10
_WINDOW_SECONDS = 0.032
_LOWEST_HERTZ = 20
_SILENCE = 1e-6  # added to the power before the logarithm


def plan(files: Sequence[str], options: FileOptions) -> tuple[Reading, list[str]]:
    wave = options.features == "wave"
    if wave and (options.frames or options.mels):
        raise RecipeError("data.frames and data.mels do not apply to data.features=wave.")
    found = []
    for file in files:
        with suppress(Exception), _open(file) as sound:  # decoding will report it
            found.append((sound.samplerate, sound.frames / sound.samplerate))
    rates, durations = zip(*found or [(_HIGHEST_RATE, 1)], strict=True)
    rate = options.rate or min(mode(rates), _HIGHEST_RATE)
    seconds = options.seconds or min(np.quantile(durations, 0.99), _LONGEST_SECONDS)
    length = max(round(seconds * rate), 2)
    frames = options.frames or (64 if seconds <= 2 else 128)
    mels, channels = options.mels or 32, options.channels or 1
    reading = Reading(
        kind="sound",
        shape=(length, channels) if wave else (frames, mels, channels),
        rate=rate,
        clip_length=length,
    )
    form = "waves" if wave else f"{frames} frames of {mels} log-mel bands"
    note = (
        f"Sounds are read as {form}, from {seconds:.3g} s at {rate:,} Hz (data.seconds, "
        "data.rate): shorter ones are centred in silence, longer ones give their loudest part."
    )
    return reading, [note]


class Decoder:
    def __init__(self, reading: Reading, planned_by: FileOptions | None = None) -> None:
        if reading.rate is None or reading.clip_length is None:
            raise DataError(
                f"The model was trained on arrays ({reading.describe()}). Give it arrays "
                "prepared in the same way, not sound files."
            )
        self.rate, self.length, self.channels = reading.rate, reading.clip_length, reading.shape[-1]
        self.transform = None
        if len(reading.shape) == 3:
            self.transform = LogMel(self.rate, self.length, *reading.shape[:2])

    def __call__(self, file: str) -> np.ndarray:
        with _open(file) as sound:
            wave, rate = sound.read(dtype="float32", always_2d=True), sound.samplerate
        if not len(wave) or not np.isfinite(wave).all():
            raise Unreadable("holds NaN or infinite values" if len(wave) else "is empty")
        if self.channels == 1:
            wave = wave.mean(axis=1, keepdims=True)
        elif wave.shape[1] not in (1, self.channels):
            raise Unreadable(f"has {wave.shape[1]} channels, not {self.channels}")
        if rate != self.rate:
            wave = soxr.resample(wave, rate, self.rate)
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


def _open(file: str) -> soundfile.SoundFile:
    try:
        sound = soundfile.SoundFile(file)
    except soundfile.LibsndfileError as error:
        raise Unreadable(f"is not a WAV, FLAC, OGG or MP3 sound ({error.error_string})") from None
    long = sound.frames > MAX_SECONDS * sound.samplerate
    if long or sound.frames * sound.channels > MAX_SOUND_VALUES:
        sound.close()
        limit = f"{MAX_SECONDS} seconds" if long else f"{MAX_SOUND_VALUES:,} values"
        raise Unreadable(f"is longer than the limit of {limit}")
    return sound
