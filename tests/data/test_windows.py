import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kcnn.data import Files, as_source, read_inputs, read_labelled
from kcnn.errors import DataError, RecipeError


def make_frame(count=200, frequency="D"):
    """Each value is its own row's number, so a window shows where it came from."""
    dates = pd.date_range("1960-01-01", periods=count, freq=frequency)
    return pd.DataFrame({"date": dates, "sales": np.arange(count) + 0.0})


def load(tmp_path, frame, spelling=None, **options):
    frame.to_csv(tmp_path / "long.csv", index=False, date_format=spelling)
    return Files(tmp_path / "long.csv", **options).load()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(1, 20), st.integers(1, 9), st.booleans(), st.sampled_from([None, 0, 2]))
def test_no_window_crosses_a_cut(tmp_path, window, horizon, look_back, fold):
    folds = {} if fold is None else {"folds": 3, "fold": fold, "nested": fold == 2}
    dataset = load(
        tmp_path, make_frame(), window=window, horizon=horizon, look_back=look_back, **folds
    )
    train, validation, test = dataset.train, dataset.validation, dataset.test
    for earlier, later in (train, validation), (validation, test):
        assert earlier.y.max() < (later.y if look_back else later.x).min()
    for split in train, validation, test:
        spans = np.concatenate([split.x, split.y], axis=1)[..., 0]
        assert spans.shape[1] == window + horizon and (np.diff(spans) == 1).all()
    assert train.x.min() == 0 and (test.y.max() == 199) != (fold == 2)


def test_windows_are_views_and_name_their_target(tmp_path):
    frame = make_frame().assign(price=lambda each: -each.sales)
    with pytest.raises(DataError, match="sales, price"):
        load(tmp_path, frame)
    dataset = load(tmp_path, frame, target="price", window=10, horizon=3, train_size=20)
    assert (dataset.target_channels, dataset.shape) == ((1,), (10, 2))
    assert np.shares_memory(dataset.train.samples[0], dataset.train.samples[1])
    assert (dataset.train.y[:, 0, 0] == dataset.train.x[:, -1, 1] - 1).all()
    assert dataset.train.rows[-1] + 13 == dataset.validation.rows[0]


@pytest.mark.parametrize(
    ("frequency", "season", "spellings"),
    [
        ("MS", 12, ["%Y-%m", "%b-%y", "%B %Y", "%d/%m/%Y", "%m/%d/%Y", "%Y%m"]),
        ("D", 7, ["%d.%m.%Y", "%m/%d/%y", "%d %b %Y", "%Y%m%d", "%Y/%m/%d"]),
        ("B", 5, []),
        ("2h", 12, ["%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M"]),
        ("17min", None, []),
    ],
)
def test_dates_in_any_spelling_and_order(tmp_path, frequency, season, spellings):
    frame = make_frame(frequency=frequency)
    expected = load(tmp_path, frame)
    assert expected.season == season
    for spelling in spellings:
        dataset = load(tmp_path, frame[::-1], spelling)
        assert (dataset.fingerprint, dataset.season) == (expected.fingerprint, season), spelling


def test_dates_that_read_two_ways_are_asked_about(tmp_path):
    dates = [f"{a:02}/{b:02}/2020" for a in range(1, 13) for b in range(1, 13)]
    frame = make_frame(144).assign(date=dates)
    with pytest.raises(DataError, match=r"data\.date_format"):
        load(tmp_path, frame)
    assert load(tmp_path, frame, date_format="%d/%m/%Y", window=2).train.x[0, 1, 0] == 12


def test_windows_avoid_gaps_and_missing_values(tmp_path):
    frame = make_frame().astype({"sales": object}).drop(range(50, 80))
    frame.loc[0, "sales"], frame.loc[100, "sales"] = "#REF!", None
    with pytest.raises(DataError, match=r"(?s)line 2 has '#REF!'.*line 72 has no value"):
        load(tmp_path, frame)
    train = load(tmp_path, frame, skip_unreadable=True, window=5).train
    assert (np.diff(np.concatenate([train.x, train.y], axis=1), axis=1) == 1).all()


def test_several_series_need_their_group(tmp_path):
    shops = [make_frame(30).assign(shop=f"s{at}") for at in range(5)]
    frame = pd.concat(each.assign(sales=each.sales + 100 * at) for at, each in enumerate(shops))
    with pytest.raises(DataError, match=r"same time.*data\.group"):
        load(tmp_path, frame)
    dataset = load(tmp_path, frame.sort_values("date"), group="shop", window=4)
    assert (dataset.train.y[:, 0] - dataset.train.x[:, 0] == 4).all()
    assert set(dataset.train.y.ravel() // 100).isdisjoint(dataset.test.y.ravel() // 100)
    ((_, batch),) = read_inputs(tmp_path / "long.csv", dataset.reading)
    assert batch[:, -1, 0].tolist() == [29, 129, 229, 329, 429]


def test_a_label_column_classifies_windows_and_is_no_input(tmp_path):
    frame = make_frame().assign(label=np.array(["walk", "run"])[np.arange(200) // 10 % 2])
    dataset = load(tmp_path, frame, window=4, stride=2)
    assert (dataset.task, dataset.shape) == ("classification", (4, 1))
    assert (dataset.train.y == 1 - dataset.train.x[:, -1, 0] // 10 % 2).all()
    assert dataset.train.x.max() < dataset.validation.x.min()
    assert len(next(read_inputs(tmp_path / "long.csv", dataset.reading))[0]) == 99


def test_a_forecast_reads_the_last_window_and_evaluates_on_the_held_out_ones(tmp_path):
    dataset = load(tmp_path, make_frame(), window=8, horizon=2, look_back=True)
    ((names, batch),) = read_inputs(tmp_path / "long.csv", dataset.reading)
    assert names == ["long.csv line 201"] and batch.ravel().tolist() == list(range(192, 200))
    assert (read_labelled(tmp_path / "long.csv", dataset.reading, ()).y == dataset.test.y).all()
    make_frame(12).to_csv(tmp_path / "new.csv", index=False)
    assert read_labelled(tmp_path / "new.csv", dataset.reading, ()).y.shape == (3, 2, 1)
    make_frame(5).to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(DataError, match="expects series of 8 steps"):
        list(read_inputs(tmp_path / "new.csv", dataset.reading))


def test_impossible_windows_and_idle_options_are_refused(tmp_path):
    with pytest.raises(DataError, match=r"shorter data\.window"):
        load(tmp_path, make_frame(), window=90)
    for options in {"split_seed": 1}, {"size": 8}, {"horizon": 2, "task": "regression"}:
        with pytest.raises(RecipeError, match="does not apply"):
            load(tmp_path, make_frame(), **options)


def test_airline(shared_data):
    dataset = Files(shared_data / "series/Airline.csv").load()
    assert (dataset.task, dataset.season, dataset.target_names) == ("forecast", 12, ("Passengers",))
    assert dataset.train.x[0, :3, 0].tolist() == [112, 118, 132] and dataset.test.y[-1] == 432


def test_a_log_that_has_grown_gives_the_held_out_windows_and_the_new_ones(tmp_path):
    dataset = load(tmp_path, make_frame(), window=8)
    split = read_labelled(make_frame(230).set_index("date"), dataset.reading, ())
    assert split.y.ravel().tolist() == list(range(int(dataset.test.y.min()), 230))


def test_the_times_of_a_data_frame_may_be_its_index(tmp_path):
    frame = make_frame(frequency="MS")
    wanted = load(tmp_path, frame)
    for indexed in frame.set_index("date").rename_axis(None), frame.set_index("date").to_period():
        dataset = as_source(indexed[::-1]).load()
        assert (dataset.fingerprint, dataset.season) == (wanted.fingerprint, 12)


@pytest.mark.parametrize(
    "options",
    [{}, {"stride": 3}, {"train_size": 30}, {"folds": 3}, {"folds": 3, "fold": 2, "nested": True}],
)
def test_classes_that_were_recorded_in_turn_reach_every_split_and_share_no_row(tmp_path, options):
    frame = make_frame(900).assign(label=np.repeat(["sit", "walk", "run"], [400, 300, 200]))
    dataset = load(tmp_path, frame, window=10, **options)
    splits = dataset.train, dataset.validation, dataset.test
    assert all(set(split.y) == {0, 1, 2} for split in splits)
    rows = [set(split.x.ravel()) for split in splits]
    assert len(set().union(*rows)) == sum(map(len, rows))
    for label in range(3):
        ends = np.concatenate([split.x[split.y == label, -1, 0] for split in splits])
        assert (np.diff(ends) > 0).all()
    assert any("each class" in note for note in dataset.notes)


def test_one_short_event_is_trained_on_and_not_cut_up(tmp_path):
    frame = make_frame(400).assign(label=np.repeat(["calm", "fit", "calm"], [50, 8, 342]))
    dataset = load(tmp_path, frame, window=10)
    assert dataset.train.y.sum() == 8 and dataset.train.x.max() < dataset.validation.x.min()


@pytest.mark.parametrize(("stride", "apart"), [(1, 10), (4, 12), (15, 15)])
def test_windows_that_overlap_count_as_fewer_samples(tmp_path, stride, apart):
    test = load(tmp_path, make_frame(900), window=10, stride=stride).test
    assert test.independent == len(range(test.rows[0], test.rows[-1] + 1, apart))


@pytest.mark.parametrize(
    "name", ["Time (s)", "time_ms", "t [s]", "seconds_elapsed", "Elapsed time"]
)
def test_a_column_of_times_may_name_its_unit_and_is_no_input(tmp_path, name):
    x = np.random.default_rng(0).normal(size=(3, 200))
    frame = pd.DataFrame({name: np.arange(200) / 50, "ax": x[0], "ay": x[1], "az": x[2]})
    dataset = load(tmp_path, frame.assign(label=np.arange(200) // 10 % 2))
    assert dataset.reading["columns"] == ["ax", "ay", "az"] and dataset.reading["horizon"] == 0


def test_a_log_without_times_is_not_split_at_random_unasked(tmp_path):
    noise, label = np.random.default_rng(0).normal(size=(300, 3)), np.arange(300) // 100
    log = pd.DataFrame(noise.cumsum(axis=0), columns=["ax", "ay", "az"]).assign(label=label)
    with pytest.raises(DataError, match=r"one long series.*data\.length=3"):
        load(tmp_path, log)
    assert load(tmp_path, log, window=8).shape == (8, 3)
    assert load(tmp_path, log, length=3).shape == (3, 1)
    by_class = pd.DataFrame(noise + 9 * label[:, None], columns=["jan", "feb", "mar"])
    assert load(tmp_path, by_class.assign(label=label)).shape == (3, 1)
