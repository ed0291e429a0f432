"""Small data sets in every form that training reads.

Each writer fills a folder, and returns the path to give and the labels in the order in which
`predict` lists the samples.
"""

import gzip
import struct
from functools import partial

import numpy as np
import pandas as pd
import soundfile

from tests.serving.projects import write_images

COUNT = 36
CLASSES = np.repeat(["a2", "a10", "b"], COUNT // 3)  # in natural order
NUMBERS = np.repeat([0, 1, 2], COUNT // 3)


def pixels(random, shape=(8, 6, 3)):
    return random.integers(0, 256, (COUNT, *shape), np.uint8)


def class_folders(folder, random):
    # Sizes and encodings differ, so that the stored settings matter.
    x = [random.integers(0, 256, (8 + n % 3, 6 + n % 2, 3), np.uint8) for n in range(COUNT)]
    suffixes = ["png", "jpg", "webp", "bmp"]
    write_images([folder / c / f"{n}.{suffixes[n % 4]}" for n, c in enumerate(CLASSES)], x)
    return folder, CLASSES


def names_with_labels(folder, random):
    write_images([folder / f"{c}.{n}.png" for n, c in enumerate(CLASSES)], pixels(random, (8, 6)))
    return folder, CLASSES


def images_with_ages(folder, random):
    ages = random.uniform(20, 70, COUNT)
    write_images([folder / "images" / f"{n}.png" for n in range(COUNT)], pixels(random))
    table = pd.DataFrame({"file": [f"{n}.png" for n in range(COUNT)], "age": ages})
    table.sample(frac=1, random_state=0).to_csv(folder / "labels.csv", index=False)
    return folder, ages


def sounds(folder, random):
    for n, label in enumerate(CLASSES):
        name = f"{label}_take{n}_speaker{n % 6}.{'wav' if n % 2 else 'flac'}"
        soundfile.write(folder / name, random.uniform(-0.5, 0.5, 700 + 10 * n), 8000)
    return folder, CLASSES


def ts_file(folder, random):
    lines = ["@problemName p", "@univariate false", "@equalLength false"]
    lines += ["@classLabel true a2 a10 b", "@data"]
    for label in CLASSES:
        channels = random.normal(size=(2, random.integers(8, 15))).round(4)
        lines.append(":".join([*(",".join(map(str, each)) for each in channels), label]))
    (folder / "p.ts").write_text("\n".join(lines))
    return folder / "p.ts", CLASSES


def rows(folder, random, suffix):
    table = pd.DataFrame(random.normal(size=(COUNT, 10)).round(4)).add_prefix("t")
    table["label"] = CLASSES
    write = {
        "csv": partial(table.to_csv, sep=";", decimal=","),
        "parquet": table.to_parquet,
        "xlsx": table.to_excel,
    }
    write[suffix](folder / f"rows.{suffix}", index=False)
    return folder / f"rows.{suffix}", CLASSES


def rows_without_header(folder, random):
    values = np.column_stack([NUMBERS - 1, random.normal(size=(COUNT, 10))])
    np.savetxt(folder / "rows.tsv", values, ["%d", *["%.4f"] * 10], delimiter="\t")
    return folder / "rows.tsv", NUMBERS - 1


def rows_with_two_targets(folder, random):
    table = pd.DataFrame(random.normal(size=(COUNT, 10)).round(4)).add_prefix("t")
    table[["fat", "water"]] = y = random.normal([5, 9000], [1, 300], (COUNT, 2))
    table.to_csv(folder / "rows.csv", index=False)
    return folder / "rows.csv", y


def long_table(random):
    times = pd.date_range("2024-01-01", periods=200, freq="h")
    load, heat = random.normal([50_000, 0.2], [4000, 0.05], (200, 2)).T
    return pd.DataFrame({"time": times, "load": load, "heat": heat})


def labelled_windows(folder, random):
    table = long_table(random).assign(label=np.tile(np.repeat(["run", "sit"], 5), 20))
    table.to_csv(folder / "log.csv", index=False)
    return folder / "log.csv", table.label[7:].to_numpy(str)


def npz_file(folder, random):
    np.savez(folder / "set.npz", x=pixels(random, (8, 6)), y=NUMBERS)
    return folder / "set.npz", NUMBERS


def channels_first_volumes(folder, random):
    np.save(folder / "x.npy", random.normal(size=(COUNT, 2, 4, 5, 6)))
    np.save(folder / "y.npy", np.eye(3)[NUMBERS])
    return folder, NUMBERS


def idx_files(folder, random):
    files = {"train-images-idx3": pixels(random, (8, 6)), "train-labels-idx1": NUMBERS}
    for name, values in files.items():
        header = struct.pack(f">4B{values.ndim}I", 0, 0, 8, values.ndim, *values.shape)
        content = gzip.compress(header + values.astype("uint8").tobytes())
        (folder / f"{name}-ubyte.gz").write_bytes(content)
    return folder, NUMBERS


PATTERN = {"data.pattern": "{label}_*_{speaker}.*", "data.group": "speaker"}
FORMS = {
    "class folders": (class_folders, {"data.resize": "pad"}),
    "labels in names": (names_with_labels, {}),
    "table of labels": (images_with_ages, {"data.target": "age"}),
    "mel": (sounds, PATTERN | {"data.frames": 8, "data.mels": 6}),
    "wave": (sounds, PATTERN | {"data.features": "wave", "data.rate": 1000}),
    "ts": (ts_file, {}),
    **{suffix: (partial(rows, suffix=suffix), {}) for suffix in ("csv", "parquet", "xlsx")},
    "tsv": (rows_without_header, {}),
    "two targets": (rows_with_two_targets, {"data.target": ("fat", "water")}),
    "windows": (labelled_windows, {"data.window": 8}),
    "npz": (npz_file, {}),
    "npy": (channels_first_volumes, {"data.channels_first": True}),
    "idx": (idx_files, {}),
}
