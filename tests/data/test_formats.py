"""Decoded values, against references that do not share our code."""

import json
import warnings

import numpy as np
import pytest
import soundfile
from PIL import Image
from scipy.io import wavfile
from scipy.signal import ShortTimeFFT, get_window

from kcnn.data import Files, read_inputs
from kcnn.data.reading import Reading
from kcnn.data.waves import LogMel
from kcnn.errors import DataError


def read(file, **reading):
    ((_, batch),) = read_inputs([file], Reading(**reading).model_dump())
    return batch[0]


def read_image(file, shape, dtype="uint8", resize=None):
    return read(file, kind="image", shape=shape, dtype=dtype, white=255, resize=resize).astype(
        float
    )


def read_wave(file, rate, length, channels=1):
    return read(file, kind="sound", shape=(length, channels), rate=rate, clip_length=length)


def make_tone(hertz, rate, seconds):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate)


def test_png_suite(shared_data):
    files = sorted((shared_data / "formats/png").glob("*.png"))
    assert len(files) == 13
    for file in files:
        values = np.array(json.loads(file.with_suffix(".json").read_text()), float)
        side = round((len(values) / 4) ** 0.5)
        rgba = values.reshape(side, side, 4) / (257 if file.stem.endswith("16") else 1)
        on_white = rgba[..., :3] * rgba[..., 3:] / 255 + 255 - rgba[..., 3:]
        assert np.abs(read_image(file, (side, side, 3)) - on_white).max() < 2, file.name
        assert np.abs(read_image(file, (side, side, 4)) - rgba).max() < 1, file.name


def test_one_photograph_in_every_format_and_orientation(shared_data):
    folder = shared_data / "formats/images"
    reference = np.asarray(Image.open(folder / "hopper.png"), float)
    files = sorted(folder.glob("hopper*"))
    assert len(files) == 12
    for file in files:
        grey = "gray" in file.name
        expected = reference @ [[0.299], [0.587], [0.114]] if grey else reference
        assert np.abs(read_image(file, expected.shape) - expected).mean() < 8, file.name


def test_cmyk_sixteen_bits_and_transparency(shared_data):
    folder = shared_data / "formats/images"
    cmyk = read_image(folder / "pil_sample_cmyk.jpg", (100, 100, 3))
    inks = np.asarray(Image.open(folder / "pil_sample_cmyk.jpg")) / 255
    assert np.abs(cmyk - 255 * (1 - inks[..., :3]) * (1 - inks[..., 3:])).max() < 2
    assert (
        read_image(folder / "pil_sample_rgb.jpg", (100, 100, 3))
        == Image.open(folder / "pil_sample_rgb.jpg")
    ).all()
    for name, order in ("16bit.cropped.tif", "<u2"), ("16bit.MM.cropped.tif", ">u2"):
        with Image.open(folder / name) as image:
            raw = np.fromfile(folder / name, order, 64 * 64, offset=image.tag_v2[273][0])
        decoded = read_image(folder / name, (64, 64, 1), "float32")
        np.testing.assert_allclose(decoded.ravel() * 257, raw, rtol=1e-6)
    png, webp = (
        read_image(folder / f"transparent.{end}", (150, 200, 3)) for end in ("png", "webp")
    )
    assert (png[0, 0] == 255).all() and np.abs(png - webp).mean() < 3


def test_wav_samples(shared_data):
    files = sorted((shared_data / "formats/audio").glob("*.wav"))
    assert len(files) == 7
    for file in files:
        if "ulaw" in file.name:  # SciPy does not read it; this is G.711's expansion
            content = file.read_bytes()
            start = content.index(b"data") + 8
            codes = 255 - np.frombuffer(content, "u1", content[start - 4], start).astype(int)
            sizes = ((codes % 16 * 8 + 132) << (codes // 16 % 8)) - 132
            rate, expected = 8000, np.where(codes > 127, -sizes, sizes) / 32768
        else:
            with warnings.catch_warnings(action="ignore"):
                rate, raw = wavfile.read(file)
            scale = 1 if raw.dtype.kind == "f" else 2.0 ** (8 * raw.itemsize - 1)
            expected = raw / scale - (raw.dtype == np.uint8)
        expected = expected.reshape(len(expected), -1)
        np.testing.assert_allclose(read_wave(file, rate, *expected.shape), expected, atol=1e-6)


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_the_fast_path_for_jpegs_gives_pillows_pixels(tmp_path, mode):
    pixels = np.random.default_rng(0).integers(0, 256, (17, 17, 3), np.uint8)
    image = Image.fromarray(pixels).convert(mode)
    image.save(tmp_path / "plain.jpg")
    expected = np.asarray(Image.open(tmp_path / "plain.jpg").convert("RGB"))
    assert (read_image(tmp_path / "plain.jpg", (17, 17, 3)) == expected).all()
    (exif := Image.Exif())[0x0112] = 6
    image.save(tmp_path / "turned.jpg", exif=exif)
    assert (read_image(tmp_path / "turned.jpg", (17, 17, 3)) == np.rot90(expected, -1)).all()


def test_sixteen_bit_folders_keep_their_depth(tmp_path):
    values = np.random.default_rng(0).integers(0, 900, (6, 4, 4), np.uint16)
    for at, each in enumerate(values):
        Image.fromarray(each).save(tmp_path / f"{'ab'[at // 3]}_{at}.tif")
    np.testing.assert_allclose(Files(tmp_path).load().train.samples[..., 0], values / 257, 1e-6)


def test_resizing_stretches_crops_or_pads(tmp_path):
    Image.fromarray(np.repeat([[50, 200, 200, 50]], 2, axis=0).astype("u1")).save(
        tmp_path / "a.png"
    )
    assert (read_image(tmp_path / "a.png", (2, 2, 1), resize="crop") == 200).all()
    assert list(read_image(tmp_path / "a.png", (4, 4, 1), resize="pad")[:, 1, 0]) == [
        0,
        200,
        200,
        0,
    ]
    assert list(read_image(tmp_path / "a.png", (4, 4, 1))[0, :, 0]) == [50, 200, 200, 50]


def test_sounds_of_mixed_formats_rates_and_lengths(tmp_path, list_samples):
    forms = [("wav", 8000, 1), ("flac", 44100, 2), ("ogg", 22050, 1), ("mp3", 16000, 2)]
    for label, hertz in ("low", 300), ("high", 2000):
        (tmp_path / label).mkdir()
        for at, (suffix, rate, channels) in enumerate(forms):
            tone = np.tile(make_tone(hertz, rate, 0.5 + at / 10)[:, None], channels)
            soundfile.write(tmp_path / label / f"{at}.{suffix}", tone, rate)
    dataset = Files(tmp_path, rate=8000).load()
    assert (dataset.kind, dataset.shape) == ("sound", (64, 32, 1))
    mels = np.linspace(*2595 * np.log10(1 + np.array([20, 4000]) / 700), 34)[1:-1]
    for _, label, x in list_samples(dataset):
        wanted = 2595 * np.log10(1 + {"low": 300, "high": 2000}[label] / 700)
        assert x[32].argmax() == np.abs(mels - wanted).argmin()
    assert Files(tmp_path, features="wave", rate=4000, seconds=0.5).load().shape == (2000, 1)


def test_log_mel_matches_scipys_spectrogram():
    wave = np.random.default_rng(0).normal(size=6400).astype("f4")
    transform = LogMel(8000, 6400, 64, 20)
    stft = ShortTimeFFT(get_window("hann", 256), 100, 8000, mfft=transform.points)
    power = stft.spectrogram(wave, p0=0, p1=64, k_offset=50).T
    expected = np.log(power @ transform.filters + 1e-6)
    np.testing.assert_allclose(transform(wave[:, None])[..., 0], expected, atol=1e-3)
    assert (LogMel(8000, 6400, 64, 256).filters.sum(axis=0) > 0).all()


def test_a_long_sound_gives_its_loudest_part_and_a_short_one_is_centred(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.r_[np.zeros(700), np.full(100, 0.5), np.zeros(50)], 1000)
    assert (read_wave(tmp_path / "a.wav", 1000, 100) == 0.5).all()
    assert np.flatnonzero(read_wave(tmp_path / "a.wav", 1000, 1050))[0] == 800


@pytest.mark.parametrize(("seconds", "message"), [(601, "limit of 600 seconds"), (0, "is empty")])
def test_overlong_and_empty_sounds_are_refused(tmp_path, seconds, message):
    soundfile.write(tmp_path / "a.wav", np.zeros(seconds * 100), 100)
    with pytest.raises(DataError, match=message):
        read_wave(tmp_path / "a.wav", 1000, 100)
