"""Sound files: the rate and length that suit a set of them, and decoding within the limits."""

from collections.abc import Sequence
from contextlib import suppress
from statistics import mode

import numpy as np
import soundfile

from kcnn.data.decoding import Unreadable
from kcnn.data.limits import MAX_SECONDS, MAX_SOUND_VALUES
from kcnn.data.options import FileOptions
from kcnn.data.reading import Reading
from kcnn.data.waves import SoundConverter
from kcnn.errors import DataError, RecipeError

OPTIONS = {"features", "rate", "seconds", "channels", "frames", "mels"}

_HIGHEST_RATE = 16_000
_LONGEST_SECONDS = 10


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
        if not reading.takes_files:
            raise DataError(
                f"The model was trained on arrays ({reading.describe()}). Give it arrays "
                "prepared in the same way, not sound files."
            )
        self.convert = SoundConverter(reading.model_dump())

    def __call__(self, file: str) -> np.ndarray:
        with _open(file) as sound:
            return self.convert(sound)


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
