import csv
import io
import json
import statistics
import subprocess
import sys
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from kcnn import runs
from kcnn.errors import StoreError
from kcnn.runs import compare
from kcnn.runs.sheets import show_cell, write_csv, write_markdown


@pytest.fixture
def log(store):
    def log(score, *, data="a", objective="val_accuracy", tags=None, parent=None, **params):
        about = {runs.DATA_TAG: data * 16, runs.DATA_NAME_TAG: "digits"}
        about |= {runs.OBJECTIVE_TAG: objective, **(tags or {})}
        params = {"seed": 0, "epochs": 3, "pooling": "max"} | params
        with store.start("digits", params=params, tags=about, parent=parent) as run:
            run.log_metrics({objective: score, "test_accuracy": 1 - score})
        return run.id

    return log


def rows(*references, **options):
    return compare(*references, **options).as_dict()["rows"]


def test_seeds_are_grouped_and_only_differences_shown(log):
    scores = [0.90, 0.92, 0.97]
    log(0.1, seed=0)  # run again below, and so not a fourth seed
    for seed, score in enumerate(scores):
        log(score, seed=seed)
    log(0.95, pooling="mixed")
    best, second = rows()
    assert (best["params"], second["params"]) == ({"pooling": "mixed"}, {"pooling": "max"})
    assert second["seeds"] == [0, 1, 2] and len(second["run_ids"]) == 4
    assert second["metrics"]["val_accuracy"] == pytest.approx(statistics.mean(scores))
    assert second["deviations"]["val_accuracy"] == pytest.approx(statistics.stdev(scores))
    shown = repr(compare())
    assert "0.93 ± 0.036" in shown and "epochs" not in shown


def test_different_data_is_never_ranked_together(log):
    log(0.5, data="a"), log(0.9, data="b"), log(0.6, data="a", pooling="mixed")
    found = compare(sort="val_accuracy")
    assert [[row.metrics["val_accuracy"] for row in s.rows] for s in found.sections] == [
        [0.6, 0.5],
        [0.9],
    ]
    assert "rank within one only" in repr(found)


def test_errors_rank_upwards_and_unfinished_runs_last(log):
    cut = {runs.OUTCOME_TAG: "stopped", runs.EPOCHS_TAG: 1}
    order = [
        log(2.0, objective="val_mae", width=1),
        log(3.0, objective="val_mae", width=2),
        log(0.5, objective="val_mae", width=3, tags=cut),
        log(0.1, objective="val_mae", width=4, tags={runs.OUTCOME_TAG: "diverged"}),
    ]
    assert [row["run_id"] for row in rows()] == order
    assert "stopped at epoch 1" in repr(compare())


def test_experiments_searches_and_runs_can_be_named(store, log):
    search = store.start("digits", tags={runs.ROLE_TAG: "search"})
    child, other = log(0.9, parent=search), log(0.8, pooling="mixed")
    assert [row["run_id"] for row in rows(search.id[:10])] == [child]
    assert [row["run_id"] for row in rows("digits", other)] == [child, other]
    with pytest.raises(StoreError, match="Did you mean 'digits'"):
        compare("digit")


def test_filters_and_sorting(log):
    a = log(0.7, rate=1e-3, filters=[8, 16])
    b = log(0.8, rate=1e-2, filters=[16, 32], pooling="mixed")
    c = log(0.9, rate=1e-4, filters=[128], pooling=None)

    def ids(**options):
        return [row["run_id"] for row in rows(**options)]

    assert ids(where="pooling=max,mixed") == [b, a]
    assert ids(where=["val_accuracy>=0.8", "pooling!=none"]) == [b]
    assert ids(where="rate=1e-3") == ids(where="filters=8,16") == ids(where="filters=[8,16]") == [a]
    assert ids(sort="rate") == [c, a, b]
    assert ids(sort="filters") == ids(sort="val_accuracy:asc") == ids(sort="test_accuracy")
    for options, message in [
        ({"where": "poling=max"}, "Did you mean 'pooling'"),
        ({"where": "rate>high"}, "not a number"),
        ({"where": "rate"}, "Expected a filter"),
        ({"sort": "rate:up"}, "rate:desc"),
    ]:
        with pytest.raises(StoreError, match=message):
            compare(**options)


def test_sheets_hold_each_row(log):
    log(0.123456789, pooling="=cmd|' /C calc'!A0"), log(0.5, pooling="\x1b[31m[red]")
    found = list(csv.DictReader(io.StringIO(compare().as_csv())))
    assert [row["val_accuracy"] for row in found] == ["0.5", "0.123456789"]
    assert found[1]["pooling"].startswith("'=")
    assert compare().as_markdown().count("\n") == 4
    assert "[red]" in repr(compare()) and "\x1b" not in repr(compare())


texts = st.text(" \n\t=+-@|*_`[]()<>&#\\!~:\"',ab1", max_size=12)


@given(texts, st.floats(allow_nan=False))
def test_no_text_becomes_a_formula_and_numbers_stay_numbers(text, number):
    header, row = csv.reader(io.StringIO(write_csv([text, "n"], [[text, number]])))
    assert header[0] == row[0] and row[0].endswith(show_cell(text))
    if row[0].lstrip().startswith(("=", "+", "-", "@")):
        assert float(row[0]) <= 0  # a class named -1
    assert float(row[1]) == number


@given(texts)
@example("<img src=x> [a](b) **b** __c__ a|b `d` &amp; \\|")
def test_markdown_shows_text_as_it_was(text):
    tokens = MarkdownIt("js-default", {"html": True}).parse(write_markdown(["h"], [[text]]))
    _, cell = (token for token in tokens if token.type == "inline")
    assert all(part.type == "text" for part in cell.children)
    assert "".join(part.content for part in cell.children) == show_cell(text).strip()


def test_the_command_loads_neither_tensorflow_nor_mlflow(log):
    run_id = log(0.9)
    script = (
        "import sys; from kcnn.cli import run; run(['compare', '--json']);"
        "assert not {'tensorflow', 'keras', 'mlflow'} & set(sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert json.loads(printed.stdout)["rows"][0]["run_id"] == run_id


def test_results_stand_for_their_runs_and_all_their_seeds(log):
    first, second, other = log(0.5), log(0.7, seed=1), log(0.9, pooling="mixed")
    log(0.1, pooling="left out")
    seeds = [SimpleNamespace(run_id=run_id) for run_id in (first, second)]
    found = rows(SimpleNamespace(run_id=first, runs=seeds), SimpleNamespace(run_id=other, runs=()))
    assert [row["run_ids"] for row in found] == [[other], [first, second]]
