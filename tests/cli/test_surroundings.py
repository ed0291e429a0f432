"""kcnn in a log, a terminal and a notebook, on one core, and where it may not write."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from kcnn import console
from tests.serving.projects import draw_pets, write_images

WORK = """
from kcnn.console import open_progress
with open_progress() as progress:
    bar = progress.add_task("Sorting [bold]", total=3)
    for _ in range(3):
        progress.advance(bar)
"""

COMMANDS = """
import json, os, subprocess, sys
from kcnn.cli import run

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
for folder, *arguments in json.loads(sys.argv[1]):
    os.chdir(folder)
    if arguments[0] == "chmod":
        subprocess.run(["chmod", "-R", arguments[1], "."], check=True)
        continue
    try:
        run([*arguments, "--json"])
    except SystemExit as stop:
        print(json.dumps({"code": stop.code}))
"""


def test_a_log_gets_few_lines_and_none_for_short_work(capsys):
    clock = [0]
    with console.open_progress() as progress:
        progress.get_time = lambda: clock[0]
        bar = progress.add_task("Trials", total=3600)
        for clock[0] in range(1, 3601):
            progress.advance(bar)
    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == "Trials: 20 of 3,600 after 0:00:20" and 12 < len(lines) < 20


def test_a_terminal_gets_a_bar():
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run([sys.executable, "-c", WORK], stderr=theirs, env=environment, check=True)
    os.close(theirs)
    shown = b""
    with (
        os.fdopen(ours, "rb", buffering=0) as terminal,
        suppress(OSError),
    ):  # Linux's end of the text
        while more := terminal.read(4096):
            shown += more
    assert b"Sorting [bold]" in shown and b"3/3" in shown and shown.endswith(b"\x1b[2K")


def test_a_notebook_gets_a_bar_that_vanishes_and_short_errors():
    nbclient, nbformat = map(pytest.importorskip, ["nbclient", "nbformat"])
    without_widgets = "import sys; sys.modules['ipywidgets'] = None"
    sources = [without_widgets + WORK, "import kcnn.data\nkcnn.data.as_source('digts')"]
    book = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    client, drawn = nbclient.NotebookClient(book, allow_errors=True), []
    process = client.process_message
    client.process_message = lambda message, *rest: drawn.append(message) or process(message, *rest)
    client.execute()
    assert any("Sorting [bold]" in str(each["content"].get("data")) for each in drawn)
    assert [output.data for output in book.cells[0].outputs] == [{"text/plain": ""}]
    (shown,) = book.cells[1].outputs[0].traceback
    assert shown.count('File "') == 1 and shown.endswith("Did you mean 'digits'?")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's affinity and capabilities")
def test_read_only_folders_with_accents_on_one_core_and_without_a_terminal(store, tmp_path):
    data, empty = tmp_path / "mes données", tmp_path / "empty"
    x, y = draw_pets(30, 0)
    write_images([data / f"été {label}" / f"n° {n}.png" for n, label in enumerate(y)], x)
    empty.mkdir()
    project = (tmp_path / "project").rename(tmp_path / "l'été dernier")
    train = ["train", data, "model=linear", "training.epochs=1", "--name", "é"]
    steps = [
        [data, "chmod", "a-w"],
        [empty, "chmod", "a-w"],
        [project, *train],
        [project, "chmod", "a-w"],
        [project, "compare"],
        [project, "predict", "é", data],
        [project, "export", "é", "-o", tmp_path / "modèle 1.keras"],
        [project, "export", "é", "-o", "m.keras"],
        [project, *train],
        [empty, *train],
        [tmp_path, "chmod", "u+w"],
    ]
    # Root may write anywhere, until it gives up that right.
    humble = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override"]
    line = [*humble, sys.executable, "-c", COMMANDS, json.dumps(steps, default=str)]
    done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    trained, compared, predicted, exported, *refused = map(json.loads, done.stdout.splitlines())
    assert len(compared["rows"]) == 1 and exported["run_id"] == trained["run_id"]
    assert {each["label"][:4] for each in predicted["predictions"]} == {"été "}
    assert refused == [{"code": 2}] * 3 and done.stderr.count("\nError: ") == 3, done.stderr
    assert "\x1b" not in done.stderr and "Traceback" not in done.stderr
