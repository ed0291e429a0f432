"""Searches that really train, in this process."""

import runpy
from pathlib import Path

import keras
import numpy as np
import pytest

import kcnn
from kcnn import Choice
from kcnn.errors import RecipeError
from kcnn.inspection.trials import read_trials
from kcnn.tuning import coordinator
from kcnn.tuning.search_result import find_front
from kcnn.tuning.winner import write_recipe
from tests.tuning.doubles import RATE, make_arrays, make_recipe


def test_a_trial_paused_after_each_epoch_equals_a_plain_training(use_workers, store, monkeypatch):
    """Weights, optimizer, schedule and the order of the data all go on through a checkpoint."""
    monkeypatch.setattr(coordinator, "REPORT_SECONDS", 0)
    monkeypatch.setattr("kcnn.tuning.job._paused", Forgetful())
    use_workers()
    result = kcnn.search(make_recipe({RATE: Choice(0.01, 0.03, 1e30)}), confirm=0)
    winner = store.find(result.as_dict()["best"]["trial"])
    plain = store.find(kcnn.train(make_recipe(**{RATE: winner.params[RATE]})).run_id)
    for run in winner, result.best:
        assert [run.history()[n]["loss"] for n in (1, 2, 3)] == [
            plain.history()[n]["loss"] for n in (1, 2, 3)
        ]
        assert run.metrics["val_loss"] == plain.metrics["val_loss"]
    assert [run.outcome for run in result.trials if run.params[RATE] > 1] == ["diverged"]
    assert kcnn.load_model(result.run_id)(make_arrays()[0]).shape == (120, 3)


def test_the_winner_is_not_trained_twice_and_only_leaders_keep_their_weights(
    use_workers, monkeypatch
):
    from kcnn.training import Fit

    epochs, stored, run_epoch = [], [], Fit._run_epoch

    def count(fit, *arguments):
        epochs.append(fit)
        stored.append(len(list(Path("mlruns").rglob("checkpoint.npz"))))
        run_epoch(fit, *arguments)

    monkeypatch.setattr(Fit, "_run_epoch", count)
    use_workers()
    recipe = make_recipe({RATE: Choice(0.01, 0.02, 0.03, 0.04, 0.05, 0.06)})
    result = kcnn.search(recipe, tuner="grid", objective="loss", confirm=2)
    assert len(epochs) == 3 * (6 + 2 * 2) and max(stored) == 2
    assert not list(Path("mlruns").rglob("checkpoint.npz"))
    assert result.objective == "val_loss"
    assert (
        result.best.metrics["val_loss"] in sorted(r.metrics["val_loss"] for r in result.trials)[:2]
    )


class Forgetful(dict):
    def __setitem__(self, key, value):
        pass


def test_impossible_and_oversized_networks_are_skipped(use_workers):
    use_workers()
    space = {"model.filters": Choice((4,), (4, 4, 4, 4, 4, 4), (900,))}
    recipe = make_recipe(space, **{"model.padding": "valid"})
    found = kcnn.search(recipe, max_parameters=1000, max_latency_ms=10_000).as_dict()
    assert [trial["params"]["model.filters"] for trial in found["trials"]] == [[4]]
    assert found["trials"][0]["metrics"]["latency_ms"] > 0
    assert found["front"] == [found["trials"][0]["run_id"]]
    assert sorted("over the limit" in each["reason"] for each in found["skipped"]) == [False, True]
    with pytest.raises(RecipeError, match=r"latency_ms is .* over the limit"):
        kcnn.search(recipe, vary={"model.filters": [4]}, max_latency_ms=1e-6)


def test_a_data_option_is_searched_unless_it_changes_the_validation_split(use_workers):
    workers = use_workers(lambda recipe, epoch: 0.5)
    space = {"data.train_size": Choice(None, 48), "data.split_seed": Choice(0, 1)}
    found = kcnn.search(make_recipe(space), tuner="grid", confirm=0).as_dict()
    assert sorted(len(data.train) for *_, data in workers.jobs) == [48, 72]
    assert all("changes the validation" in each["reason"] for each in found["skipped"])


def test_the_winner_is_a_recipe_file(use_workers):
    use_workers(lambda recipe, epoch: recipe.training.learning_rate)
    np.savez("bumps.npz", **dict(zip("xy", make_arrays(), strict=True)))
    result = kcnn.search(make_recipe({RATE: Choice(0.01, 0.02)}), data="bumps.npz", confirm=0)
    again = kcnn.train(result.recipe_file)
    assert again.metrics["test_loss"] == result.best.metrics["test_loss"]


def test_a_recipe_file_asks_for_its_arrays_again(store):
    Path("found.py").write_text(write_recipe(make_recipe(epochs=1), "On arrays."))
    with pytest.raises(kcnn.KcnnError, match="arrays"):
        kcnn.describe("found.py")
    assert kcnn.describe("found.py", data=make_arrays()).recipe.model.filters == (4,)


def test_a_recipe_file_keeps_users_layers_callbacks_and_odd_text(tmp_path):
    source = "import keras\nclass Mine(keras.layers.MaxPooling1D): pass\n"
    source += "def halve(epoch, rate): return rate / 2\n"
    Path(tmp_path, "it's mine.py").write_text(source)
    from kcnn.config.code import import_named

    recipe = make_recipe(data="digits").override(
        {
            "model.pooling": import_named(f"{tmp_path}/it's mine.py:Mine"),
            "model.conv": "tiled",
            "model.conv_options": {"tile_size": 3},
            "training.augmentation.time_shift": 0.1,
            "training.callbacks": [
                keras.callbacks.EarlyStopping(patience=7),
                keras.callbacks.LearningRateScheduler(
                    import_named(f"{tmp_path}/it's mine.py:halve")
                ),
            ],
        }
    )
    Path(tmp_path, "best.py").write_text(write_recipe(recipe, 'Named """ \\ oddly"'))
    found = runpy.run_path(tmp_path / "best.py")["recipe"]
    assert found.flatten() == recipe.flatten()
    assert found.model.pooling is recipe.model.pooling
    assert found.training.callbacks[0].patience == 7
    assert found.training.callbacks[1].schedule(0, 4) == 2


def test_the_front_holds_exactly_the_points_that_nothing_beats():
    points = [tuple(point) for point in np.random.default_rng(0).integers(0, 30, (60, 2)).tolist()]
    unbeaten = {
        p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)
    }
    assert [points[index] for index in find_front(points)] == sorted(unbeaten)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:keras_tuner")
def test_a_users_own_objective_and_hyperbands_budgets_rank_rightly(store, no_collection):
    import keras_tuner

    class Scored(keras_tuner.HyperModel):
        def build(self, hp):
            hp.Float("x", 0, 1)
            return keras.Sequential()

        def fit(self, hp, model, epochs, **options):
            return {"merit": hp["x"] / epochs}

    class Weightless(keras_tuner.Hyperband):
        def _build_hypermodel(self, hp):
            return self.hypermodel.build(hp)

    objective = keras_tuner.Objective("merit", "max")
    kcnn.track(Weightless(Scored(), objective, max_epochs=4, seed=1), "own").search(verbose=0)
    rows = kcnn.compare("own").as_dict()["rows"]
    full = [row["metrics"]["merit"] for row in rows if row["params"]["tuner/epochs"] == 4]
    assert 1 < len(full) < len(rows)
    assert [row["metrics"]["merit"] for row in rows[: len(full)]] == sorted(full, reverse=True)
    assert read_trials(store.runs("own")[0]).finished[0].metrics["merit"] == max(full)
    by_merit = kcnn.compare("own", sort="merit").as_dict()["rows"]
    assert by_merit[0]["metrics"]["merit"] == max(row["metrics"]["merit"] for row in rows)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:keras_tuner")
def test_a_users_own_hypermodel_is_logged(store, no_collection):
    import keras_tuner

    class Linear(keras_tuner.HyperModel):
        def build(self, hp):
            layers = [
                keras.Input((12, 1)),
                keras.layers.Flatten(),
                keras.layers.Dense(3, "softmax"),
            ]
            model = keras.Sequential(layers)
            model.compile("sgd", "sparse_categorical_crossentropy", jit_compile=False)
            hp.Choice("fate", ["trains", "breaks"])
            return model

        def fit(self, hp, model, *arguments, **options):
            if hp["fate"] == "breaks":
                raise keras_tuner.errors.FailedTrialError("as asked")
            return model.fit(*arguments, **options)

    tuner = kcnn.track(keras_tuner.GridSearch(Linear(), "val_loss", project_name="own"))
    tuner.search(*make_arrays(), epochs=2, validation_split=0.2, verbose=0)
    parent, trained, broken = store.runs("own")
    assert parent.status == "FINISHED" and trained.parent == broken.parent == parent.id
    assert trained.params == {"fate": "trains"} and {1, 2} < set(trained.history())
    assert trained.metrics["val_loss"] == tuner.oracle.get_best_trials()[0].score
    assert broken.status == "FAILED" and "as asked" in broken.tags[kcnn.runs.REASON_TAG]
    assert kcnn.compare("own").as_dict()["rows"][0]["run_id"] == trained.id
