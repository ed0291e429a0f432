import json
import subprocess
import sys

import pytest

from kcnn.cli import run

QUICK = ["digits", "model.filters=8", "training.epochs=1"]


def as_json(capsys, *arguments):
    run([*arguments, "--json"])
    return json.loads(capsys.readouterr().out)


def test_train_evaluate_and_compare_agree_in_json(store, capsys):
    trained = as_json(capsys, "train", *QUICK, "--name", "first")
    assert trained["train_seconds"] > 0 and trained["train_samples"] > 1000
    evaluated = as_json(capsys, "evaluate", "first")
    assert evaluated["run_id"] == trained["run_id"]
    assert evaluated["metrics"] == pytest.approx(trained["metrics"], rel=1e-4)
    assert len(as_json(capsys, "compare")["rows"]) == 1


def test_describe_shows_the_layers_and_trains_nothing(store, capsys):
    run(["describe", *QUICK, "model.pooling=spectral"])
    shown = capsys.readouterr().out
    assert all(word in shown for word in ("SpectralPooling", "FLOPs", "receptive field", "4×4×8"))
    assert store.runs() == []


def test_a_printed_recipe_is_a_file_that_runs(store, capsys, tmp_path):
    assert "reference" in [row["name"] for row in as_json(capsys, "recipes")["recipes"]]
    run(["recipes", "reference"])
    (tmp_path / "my copy é.py").write_text(capsys.readouterr().out.replace("32, 64, 128", "4, 8"))
    command = [sys.executable, tmp_path / "my copy é.py", "training.epochs=1", "--data", "digits"]
    done = subprocess.run([*command, "--json"], capture_output=True, text=True, check=True)
    assert store.find(json.loads(done.stdout)["run_id"]).params["model.filters"] == [4, 8]
    assert "tensorflow" not in done.stderr.lower() and "absl" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "digts"], "Did you mean 'digits'?"),
        (["train", "digits", "model.poolin=max"], "Did you mean 'model.pooling'?"),
        (["train", "digits", "epochs"], "Expected key=value"),
        (["train"], "Name a recipe"),
        (["evaluate", "nobody"], "nobody"),
        (["trian", "digits"], "train"),
    ],
)
def test_a_mistake_is_one_message_and_exit_code_2(store, capsys, arguments, message):
    with pytest.raises(SystemExit) as stopped:
        run(arguments)
    printed = capsys.readouterr()
    assert (stopped.value.code, printed.out) == (2, "")
    assert message in printed.err and 'File "' not in printed.err


@pytest.mark.parametrize("arguments", [["--help"], ["search", "--help"], ["compare"], ["recipes"]])
def test_light_commands_do_not_import_tensorflow(store, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "kcnn", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True).stderr
    assert " cyclopts" in imports
    assert " tensorflow" not in imports and " keras" not in imports


@pytest.mark.parametrize("command", [["compare"], ["evaluate", "run"], ["predict", "run", "x"]])
def test_json_and_another_format_are_at_odds(store, capsys, command):
    with pytest.raises(SystemExit, match="2"):
        run([*command, "--json", "--format", "csv"])
    assert capsys.readouterr() == ("", "Error: Choose --json or --format csv, not both.\n")


def test_a_mistake_in_the_users_code_shows_its_line(store, capsys, tmp_path):
    (file := tmp_path / "wrong_pooling.py").write_text(
        "import keras\n"
        "class Pooling(keras.layers.MaxPooling2D):\n"
        "    def build(self, shape):\n"
        "        self.side = int('two')\n"
    )
    with pytest.raises(SystemExit, match="2"):
        run(["describe", "digits", f"model.pooling={file}:Pooling"])
    said = capsys.readouterr().err
    assert 'wrong_pooling.py", line 4, in build' in said and said.count('File "') == 1
