"""What the coordinator decides. Scores come from a script, so that the right answer is known."""

import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import kcnn
from kcnn import Choice, LogRange, Range
from kcnn.errors import RecipeError
from kcnn.runs import ActiveRun
from kcnn.tuning.budget import Clock
from tests.tuning.doubles import RATE, Outcome, make_arrays, make_recipe

RATES = {RATE: LogRange(1e-4, 1.0)}


def peak_at(best):
    """Accuracy rises with the epochs, and falls away on both sides of the best rate."""

    def script(recipe, epoch):
        distance = abs(math.log10(recipe.training.learning_rate / best))
        return (0.9 - distance / 10) * epoch / recipe.training.epochs

    return script


def rates_of(trials):
    return [run.params[RATE] for run in trials]


def nearest(rates, best):
    return min(rates, key=lambda rate: abs(math.log10(rate / best)))


@pytest.mark.parametrize("count", [1, 3])
def test_hyperband_promotes_the_best_from_where_they_paused(use_workers, store, count):
    workers = use_workers(peak_at(0.2), count)
    result = kcnn.search(make_recipe(RATES, epochs=9), trials=10, confirm=0)
    epochs = {run.params[RATE]: len(run.history()) for run in result.trials}
    assert result.best.params[RATE] == nearest(epochs, 0.2)
    assert epochs[0.01] == 10  # the recipe's own values run in full, then are scored
    assert Counter(epochs.values())[1] >= 4
    jobs = [job for _, _, job, _ in workers.jobs]
    assert all(job.checkpoint == (b"%d" % job.start if job.start else None) for job in jobs)
    assert sum(job.until - job.start for job in jobs) == sum(min(n, 9) for n in epochs.values())
    assert {run.status for run in store.runs()} == {"FINISHED"}
    assert not list(Path("mlruns").rglob("checkpoint.npz"))


def test_scores_stored_just_before_a_kill_are_not_stored_again(use_workers, store, monkeypatch):
    use_workers(peak_at(0.2))
    log_steps = ActiveRun.log_steps

    def die_before_the_tags(run, steps, tags=None):
        log_steps(run, steps, None if steps else tags)
        if steps:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ActiveRun, "log_steps", die_before_the_tags)
        kcnn.search(make_recipe(RATES), trials=1, confirm=0)
    (trial,) = kcnn.search(make_recipe(RATES), trials=1, confirm=0).trials
    logged = store.connect().get_metric_history(trial.id, "val_loss")
    assert sorted(each.step for each in logged) == [1, 2, 3, 4]


def test_trials_never_see_the_test_split(use_workers):
    workers = use_workers(peak_at(0.2))
    result = kcnn.search(make_recipe(RATES), trials=3)
    assert all(data.test is None and recipe.data is None for _, recipe, _, data in workers.jobs)
    assert not any("test_accuracy" in run.metrics for run in result.trials)
    assert "test_accuracy" in result.best.metrics


def test_the_table_shows_what_settled_a_tie_and_the_final_scores_interval(use_workers):
    use_workers(lambda recipe, epoch: 1.0)
    shown = repr(kcnn.search(make_recipe(RATES, epochs=1), trials=2, confirm=0))
    assert "val_loss" in shown.splitlines()[0] and "fresh seeds" not in shown
    assert "95% interval over 24 separate samples" in shown and "majority class" in shown


def test_a_small_space_still_has_promotions(use_workers):
    use_workers(peak_at(0.3))
    result = kcnn.search(make_recipe({RATE: Choice(0.01, 0.1, 0.3)}, epochs=9), trials=50)
    assert len(result.trials) == 3
    assert result.best.params[RATE] == 0.3


def test_failures_end_nothing_rank_last_and_cost_no_promotion(use_workers):
    def script(recipe, epoch):
        rate = recipe.training.learning_rate
        if rate < 0.05:
            raise Outcome("failed")
        if rate > 0.6 and epoch > 3:  # after leading on both rungs
            raise Outcome("diverged")
        return rate

    use_workers(script)
    space = {RATE: Choice(0.01, 0.02, 0.03, 0.04, 0.1, 0.2, 0.3, 0.4, 0.7, 0.8)}
    result = kcnn.search(make_recipe(space, epochs=9), trials=10, confirm=0)
    outcomes = {run.params[RATE]: (run.outcome, run.status) for run in result.trials}
    assert outcomes[0.8] == outcomes[0.7] == ("diverged", "FAILED")
    assert outcomes[0.4] == outcomes[0.3] == ("finished", "FINISHED")
    assert result.best.params[RATE] == 0.4
    assert repr(result).index("winner") < repr(result).index("diverged")


def test_when_nothing_works_the_cause_is_given_and_the_next_try_starts_afresh(use_workers):
    def script(recipe, epoch):
        raise Outcome("failed")

    workers = use_workers(script)
    with pytest.raises(RecipeError, match="scripted to be failed"):
        kcnn.search(make_recipe(RATES), minutes=60)
    assert len(workers.jobs) <= 21
    use_workers(peak_at(0.1))
    assert {run.status for run in kcnn.search(make_recipe(RATES), trials=2).trials} == {"FINISHED"}


def test_rejected_and_invalid_recipes_cost_no_budget(use_workers):
    def script(recipe, epoch):
        if recipe.training.learning_rate > 0.01:
            raise Outcome("rejected")
        return 0.5

    use_workers(script)
    clipping = {"training.clipnorm": Choice(None, 1.0), "training.clipvalue": Choice(None, 1.0)}
    result = kcnn.search(make_recipe(RATES | clipping), tuner="random", trials=8, confirm=0)
    assert [run.outcome for run in result.trials] == ["finished"] * 8
    reasons = " ".join(each["reason"] for each in result.as_dict()["skipped"])
    assert "scripted to be rejected" in reasons and "one way only" in reasons


def test_confirmation_unseats_a_lucky_leader(use_workers):
    def script(recipe, epoch):
        rate = recipe.training.learning_rate
        return 0.99 if (rate, recipe.seed) == (0.02, 0) else 0.5 + rate

    use_workers(script)
    space = {RATE: Choice(0.01, 0.02, 0.03, 0.04)}
    found = kcnn.search(make_recipe(space), tuner="grid").as_dict()
    assert found["best"]["params"][RATE] == 0.04
    assert len(found["trials"]) == 4
    confirmed = {(each["params"][RATE], each["params"]["seed"]) for each in found["confirmations"]}
    assert confirmed == {(rate, seed) for rate in (0.02, 0.03, 0.04) for seed in (1, 2)}


@pytest.mark.parametrize("tuner", ["grid", "random", "bayesian"])
def test_any_tuner_can_stop_early_and_none_repeats_itself(use_workers, tuner):
    use_workers(peak_at(0.3))
    recipe = make_recipe({RATE: Choice(0.001, 0.003, 0.01, 0.03, 0.1, 0.3)})
    result = kcnn.search(recipe, tuner=tuner, trials=20, stop_early=True, confirm=0)
    assert sorted(rates_of(result.trials)) == list(recipe.space[RATE].values)
    assert "stopped" in {run.outcome for run in result.trials}
    assert result.best.params[RATE] == 0.3


def test_the_bayesian_tuner_closes_in(use_workers):
    use_workers(peak_at(0.2))
    result = kcnn.search(make_recipe(RATES, epochs=1), tuner="bayesian", trials=10, confirm=0)
    near = [rate for rate in rates_of(result.trials)[5:] if 0.06 < rate < 0.6]
    assert len(near) >= 3  # a quarter of the range


def test_trials_that_differ_only_in_numbers_go_to_one_worker(use_workers):
    workers = use_workers(peak_at(0.1), count=2)
    space = {"model.filters": Choice(4, 5, 6, 7), RATE: Choice(0.01, 0.1, 0.2)}
    kcnn.search(make_recipe(space), tuner="grid", confirm=0)
    assert len(workers.jobs) == 12
    assert len({(worker, recipe.model.filters) for worker, recipe, _, _ in workers.jobs}) == 4


def test_the_same_search_is_not_repeated_and_a_larger_budget_extends_it(use_workers, store):
    workers = use_workers(peak_at(0.01))
    first = kcnn.search(make_recipe(RATES), trials=4)
    done, runs = len(workers.jobs), len(store.runs())
    assert kcnn.search(make_recipe(RATES), trials=4).as_dict() == first.as_dict()
    assert (len(workers.jobs), len(store.runs())) == (done, runs)

    extended = kcnn.search(make_recipe(RATES), trials=9)
    assert extended.run_id == first.run_id and extended.trials[:4] == first.trials
    assert len(set(rates_of(extended.trials))) == 9
    assert extended.best.id == first.best.id  # the same winner is not tested twice
    stretches = [(job.trial, job.start) for _, _, job, _ in workers.jobs]
    assert len(stretches) == len(set(stretches))


def test_a_search_takes_its_latest_name_and_replaces_deleted_runs(use_workers, store):
    use_workers(peak_at(0.01))
    first = kcnn.search(make_recipe(RATES), trials=2, name="first")
    assert store.find("first").id == first.run_id and first.best.name == "first-final"
    again = kcnn.search(make_recipe(RATES), trials=2, name="second")
    assert store.find("second").id == again.run_id == first.run_id
    assert (again.run.status, again.recipe_file.name) == ("FINISHED", "second.py")
    for run_id in first.best.id, first.as_dict()["confirmations"][0]["run_id"]:
        store.connect().delete_run(run_id)
    mended = kcnn.search(make_recipe(RATES), trials=2)
    assert mended.best.params == first.best.params and mended.best.has_file("model")
    assert len(mended.as_dict()["confirmations"]) == 4
    assert kcnn.compare(mended).as_dict() == kcnn.compare("second").as_dict()


def test_any_change_starts_another_search(use_workers):
    import keras

    use_workers(peak_at(0.01))
    recipe = make_recipe(RATES)
    x, y = make_arrays()
    y[0] = 1
    changes = [
        {},
        {"fresh": True},
        {"vary": {RATE: "log:1e-3..1"}},
        {"data": kcnn.data.Arrays(x, y, validation=0.25)},
        {"overrides": {"training.epochs": 2}},
        {"max_parameters": 10_000},
        {"tuner": "random"},
        {"objective": "val_loss"},
    ]
    found = {kcnn.search(recipe, trials=1, **change).run_id for change in changes}
    assert len(found) == len(changes)

    from kcnn.tuning.journal import identify

    def make_layer(scale):
        class Scaled(keras.layers.Layer):
            def call(self, x):
                return x * scale

        return {"model.activation": Scaled}

    def stop_after(patience):
        return {"training.callbacks": [keras.callbacks.EarlyStopping(patience=patience)]}

    def type_in(source):  # as at a prompt, which keeps no source
        def change(number):
            names = {"__name__": "__main__", "keras": keras, "np": np}
            exec(source.replace("NUMBER", str(number)), names)
            return {"model.activation": names["Mine"]}

        return change

    def schedule(last):
        class Steps(keras.callbacks.Callback):
            def __init__(self, epochs):
                self.epochs = epochs

        return {"training.callbacks": [Steps([0, last])]}

    def write_weights(number):
        Path("base.weights.h5").write_bytes(bytes([number]))
        return {"model": kcnn.models.Pretrained("VGG16", weights="base.weights.h5")}

    layer = "class Mine(keras.Layer):\n  def call(self, x, "
    typed = [
        f"{layer}): return x * NUMBER",
        f"{layer}scale=NUMBER): return x * scale",
        f"TAPS = np.array([0, NUMBER])\n{layer}): return x * TAPS",
        f"SIZES = {{'a': [NUMBER]}}\n{layer}): return sum(x * SIZES[k][0] for k in 'a')",
    ]
    dataset = recipe.data.load()
    for change in make_layer, stop_after, schedule, write_weights, *map(type_in, typed):
        names = [identify(recipe.override(change(n)), dataset, {}) for n in (1, 1, 2)]
        assert names[0] == names[1] != names[2]


def test_a_time_budget_covers_confirmation_and_final_training(use_workers, monkeypatch):
    workers = use_workers(peak_at(0.2))

    def simulated(clock):  # an epoch takes a second
        return sum(job.until - job.start for _, _, job, _ in workers.jobs)

    monkeypatch.setattr(Clock, "spent", property(simulated))
    recipe = make_recipe(RATES, epochs=3)
    first = kcnn.search(recipe, minutes=1)
    assert 45 < simulated(None) <= 60
    assert first.as_dict()["confirmations"]
    assert len(kcnn.search(recipe, minutes=1.5).trials) > len(first.trials)
    assert simulated(None) <= 90


def test_a_trial_that_cannot_finish_in_time_waits_for_a_larger_budget(use_workers, monkeypatch):
    workers = use_workers(peak_at(0.3))
    play = workers.play

    def slowly(recipe, job):
        report = play(recipe, job)
        report.seconds *= 100 if recipe.training.learning_rate == 0.3 else 1
        return report

    workers.play = slowly
    monkeypatch.setattr(Clock, "spent", 0)
    recipe = make_recipe({RATE: Choice(0.01, 0.3)})
    short = kcnn.search(recipe, minutes=1, confirm=0)
    assert [run.outcome for run in short.trials] == ["finished", "stopped"]
    assert kcnn.search(recipe, minutes=10, confirm=0).best.params[RATE] == 0.3
    assert [job.start for _, _, job, _ in workers.jobs] == [0, 0, 1]


def test_a_budget_too_short_for_one_training_still_gives_a_trained_model(use_workers):
    use_workers(peak_at(0.2))
    result = kcnn.search(make_recipe(RATES), minutes=1e-6)
    assert rates_of(result.trials) == [0.01] and len(result.best.history()) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 0}, "trials"),
        ({"minutes": -1}, "minutes"),
        ({"workers": 0}, "workers"),
        ({"objective": "test_accuracy"}, "val_auc"),
        ({"tuner": "annealing"}, "hyperband"),
        ({"vary": {RATE: 0.1}}, "a list of values"),
        ({"vary": {RATE: Range(0.1, 0.2)}, "overrides": {RATE: 0.1}}, "both set and varied"),
        ({"overrides": {RATE: 0.1}}, "nothing to search"),
        ({"overrides": {"data.validation": 0}}, "needs a validation split"),
    ],
)
def test_bad_requests_leave_no_run(use_workers, store, options, message):
    use_workers(peak_at(0.1))
    with pytest.raises(RecipeError, match=message):
        kcnn.search(make_recipe(RATES), **options)
    assert not store.runs()
