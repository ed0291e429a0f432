import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import kcnn
from kcnn.data import Files, read_inputs
from kcnn.data.reading import Reading
from kcnn.data.ts_files import read_ts
from kcnn.serving import ExportError
from kcnn.serving.scripts import compose_script, name_script
from tests.serving.forms import FORMS, long_table
from tests.serving.projects import save_untrained


def list_media(path):
    return sorted(path.rglob("*.*"))


def forecast(folder, random):
    long_table(random).to_csv(folder / "log.csv", index=False)
    return folder / "log.csv", None


def photographs(folder, random):
    """Large, turned, transparent and 16-bit ones."""
    turned = Image.Exif()
    turned[0x0112] = 6
    for label in "ab":
        (folder / label).mkdir()
        pixels = random.integers(0, 256, (90, 70, 4), np.uint8)
        Image.fromarray(pixels[..., :3]).save(folder / label / "1.JPG", exif=turned)
        Image.fromarray(pixels).save(folder / label / "2.png")
        Image.fromarray(pixels[..., 0].astype("uint16") * 200).save(folder / label / "3.tif")
    return folder, None


@pytest.mark.parametrize(
    ("write", "changes", "open_inputs"),
    [
        (photographs, {"data.size": 8}, list_media),
        *((*FORMS[name], list_media) for name in ("class folders", "mel", "wave")),
        (*FORMS["ts"], lambda path: [case.values for case in read_ts(path)[1]]),
        (*FORMS["xlsx"], lambda path: pd.read_excel(path).iloc[:, ::-1]),
        (*FORMS["tsv"], lambda path: np.loadtxt(path)[:, 1:]),
        (*FORMS["windows"], pd.read_csv),
        (FORMS["windows"][0], {"data.stride": 3}, pd.read_csv),
        (forecast, {"data.target": "load"}, lambda path: pd.read_csv(path).to_dict("list")),
        (*FORMS["npy"], lambda path: np.load(path / "x.npy")),
    ],
)
def test_a_script_prepares_the_samples_that_kcnn_does(tmp_path, write, changes, open_inputs):
    (tmp_path / "data").mkdir()
    path, _ = write(tmp_path / "data", np.random.default_rng(0))
    options = {name.removeprefix("data."): value for name, value in changes.items()}
    reading = Files(path, **options).load().reading
    model = tmp_path / '1 "é" {{ x }}\n.onnx'
    script = name_script(model, "onnx")
    script.write_text(compose_script(script, model, "onnx", Reading.parse(reading)))
    Path(f"{model}.json").write_text(json.dumps({"reading": reading}))

    inputs = open_inputs(path)
    found = np.float32(runpy.run_path(str(script))["prepare"](inputs))
    ((_, wanted),) = read_inputs(inputs if open_inputs is list_media else path, reading)
    np.testing.assert_array_equal(found, wanted.astype("float32"), strict=True)
    assert script.name == "model_1_x_onnx.py"
    assert "from kcnn" not in script.read_text() and "import kcnn" not in script.read_text()


def test_a_script_that_was_edited_is_not_replaced(store):
    run = save_untrained("digits")
    exported = kcnn.export(run, "m", format="savedmodel")
    assert "seen" not in json.loads(exported.card.read_text())["reading"]
    exported.script.write_text(mine := exported.script.read_text() + "# mine\n")
    with pytest.raises(ExportError, match=r"m_savedmodel\.py exists"):
        kcnn.export(run, "m", format="savedmodel")
    assert exported.script.read_text() == mine
