from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kcnn.data import Arrays, Files, tables
from kcnn.errors import DataError, KcnnError, RecipeError

X = np.random.default_rng(0).normal(0, 900, (20, 11)).round(2)
LABELS = ["café", "tea"] * 10
FRAME = pd.DataFrame(X, columns=[f"t{at}" for at in range(11)]).assign(label=LABELS)
TEXT = FRAME.to_csv(index=False)

SPELLINGS = {
    "plain": TEXT,
    "semicolons": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted commas": FRAME.to_csv(index=False, decimal=","),
    "thousands": FRAME.to_csv(index=False, float_format="{:,.2f}".format),
    "mark and Windows lines": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "blank rows": TEXT.replace("\n", "\n\n,,,\n"),
    "title": "Tastings, 2024\nBy hand\n\n" + TEXT,
    "units": TEXT.replace("\n", "\n" + "mV," * 11 + "\n", 1),
    "units for all": TEXT.replace("label\n", "drink\n" + "[m/s²]," * 11 + "[-]\n", 1),
    "index": FRAME.to_csv(),
    "numbered steps": FRAME.set_axis([*range(11), "drink"], axis=1).to_csv(index=False),
    "steps sorted as text": FRAME.sort_index(axis=1).to_csv(index=False),
    "no header": FRAME.to_csv(index=False, header=False, sep="\t"),
    "no header but an index": FRAME.to_csv(header=False),
    "separate accents": TEXT.replace("é", "e\u0301", 3),
    "other columns": FRAME.assign(id=range(20), code=[0, 1] * 10, age=X[:, 0] + 1).to_csv(),
}


def load(tmp_path, text, **options):
    (tmp_path / "table.csv").write_text(text, encoding="utf-8", newline="")
    return Files(tmp_path / "table.csv", **options).load()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_data(tmp_path, spelling):
    assert load(tmp_path, SPELLINGS[spelling]).fingerprint == Arrays(X, LABELS).load().fingerprint


def test_parquet_and_excel_give_the_same_data(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Read me": ["Tastings"]}).to_excel(book, sheet_name="Notes", index=False)
        FRAME.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    for name in "a.parquet", "a.xlsx":
        assert Files(tmp_path / name).load().fingerprint == Arrays(X, LABELS).load().fingerprint
    with pytest.raises(RecipeError, match="Did you mean 'Data'"):
        Files(tmp_path / "a.xlsx", sheet="data").load()


def test_the_target_is_no_input_under_any_name(tmp_path):
    frame = pd.DataFrame(X[:, :4], columns=["north", "east", "south", "price"])
    text = frame.assign(cost=frame.price).to_csv(index=False)
    with pytest.raises(DataError, match=r"Set data\.target"):
        load(tmp_path, text)
    dataset = load(tmp_path, text, target="Price")
    assert (dataset.task, dataset.shape, dataset.target_names) == ("regression", (3, 1), ("price",))
    np.testing.assert_allclose(dataset.train.y[:, 0], X[dataset.train.rows, 3], rtol=1e-6)
    assert "'cost'" in dataset.notes[0]
    assert load(tmp_path, text, target="north,east", ignore="cost").train.y.shape[1] == 2


def test_a_target_may_end_in_a_bracket(tmp_path):
    text = FRAME.rename(columns={"t3": "price (USD)"}).to_csv()
    assert load(tmp_path, text, target="price (USD)").target_names == ("price (USD)",)


def test_families_of_columns_are_channels(tmp_path):
    names = [f"{axis}_{step}" for axis in "xy" for step in range(5)]
    text = pd.DataFrame(X[:, :10], columns=names).assign(label=LABELS).to_csv(index=False)
    expected = X[:, :10].reshape(20, 2, 5).transpose(0, 2, 1)
    np.testing.assert_allclose(load(tmp_path, text).train.samples, expected, rtol=1e-6)


def test_splits_come_from_files_or_a_column(tmp_path):
    by_column = load(tmp_path, FRAME.assign(split=["train"] * 14 + ["Test"] * 6).to_csv())
    (tmp_path / "set").mkdir()
    FRAME[:14].to_csv(tmp_path / "set/Toy_TRAIN.tsv", sep="\t")
    FRAME[14:].to_csv(tmp_path / "set/Toy_TEST.tsv", sep="\t")
    assert list(by_column.test.rows) == list(range(14, 20))
    assert Files(tmp_path / "set").load().fingerprint == by_column.fingerprint


def test_rows_of_unequal_length(tmp_path):
    lines = [f"{at % 2}," + ",".join(map(str, X[at, : 8 + at % 4])) for at in range(20)]
    samples = load(tmp_path, "\n".join(lines)).train.samples
    assert samples.shape == (20, 11, 1)
    np.testing.assert_allclose(samples[0, [0, -1], 0], X[0, [0, 7]], rtol=1e-6)


def test_bad_cells_are_named_by_line_and_can_be_skipped(tmp_path):
    frame = FRAME.astype(object)
    frame.iloc[0, 2], frame.iloc[4, 10], frame.iloc[6, 11] = "#DIV/0!", None, None
    with pytest.raises(DataError, match=r"(?s)line 2 has '#DIV/0!'.*line 6 .*'t10'.*line 8"):
        load(tmp_path, frame.to_csv(index=False))
    dataset = load(tmp_path, frame.to_csv(index=False), skip_unreadable=True)
    assert len(dataset.train) + len(dataset.validation) + len(dataset.test) == 17


def test_a_mark_that_could_group_thousands_is_asked_about(tmp_path):
    text = "label;t0;t1\n" + "".join(f"{'ab'[at % 2]};1.{at:03};2\n" for at in range(20))
    with pytest.raises(DataError, match=r"line 2 has '1\.000'.*data\.decimal"):
        load(tmp_path, text)
    assert load(tmp_path, text, decimal=",").train.samples[5, 0, 0] == 1005
    assert load(tmp_path, text, decimal=".").train.samples[5, 0, 0] == np.float32(1.005)


def test_unreadable_tables_are_explained(tmp_path, monkeypatch):
    for name, content, message in [
        ("a.csv", TEXT.encode("utf-16"), "not UTF-8"),
        ("a.csv", b"", "is empty"),
        ("a.csv", TEXT.encode() + b"1," * 13 + b"1", "line 22 has more cells"),
        ("a.xlsx", b"text", "Cannot read"),
        ("a.parquet", b"text", "Cannot read"),
        ("a.pkl", b"", "kcnn reads"),
    ]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(DataError, match=message):
            Files(tmp_path / name).load()
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 100)
    with pytest.raises(DataError, match="the limit"):
        load(tmp_path, TEXT)


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.lists(st.sampled_from(["", "1", "2", "0.5", "a", "label", "t", "2020-01", "1;2", '"'])),
        max_size=12,
    )
)
def test_any_table_loads_or_is_explained(tmp_path, rows):
    with suppress(KcnnError):
        dataset = load(tmp_path, "\n".join(map(",".join, rows)), skip_unreadable=True)
        assert np.isfinite(dataset.train.x).all()
