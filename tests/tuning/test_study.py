from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import kcnn
from kcnn import Choice, LogRange
from kcnn.data import Split
from kcnn.errors import RecipeError
from kcnn.experiment import start_fit
from kcnn.runs import ROLE_TAG
from kcnn.tuning.budget import Design
from kcnn.tuning.job import cut_blocks
from kcnn.tuning.statistics import Scores, adjust_holm, compare_pairs, estimate
from kcnn.tuning.study_result import Option, StudyResult
from tests.tuning.doubles import RATE, make_arrays, make_recipe


def simulate(chance, seeds, by_seed, by_sample, shift=0.0, blocks=20):
    """An option whose true score is `shift`, on one held-out split that it may happen to suit."""
    table = shift + chance.normal(0, by_seed, (seeds, 1))
    table = table + np.sqrt(blocks) * chance.normal(0, by_sample, (1, blocks))
    table = table + chance.normal(0, 0.5 * np.sqrt(blocks), (seeds, blocks))
    return Scores(table.mean(axis=1)[None], table)


@pytest.mark.parametrize(
    ("seeds", "by_seed", "by_sample"),
    [(5, 1, 0), (5, 1, 1), (5, 0, 2), (3, 1, 0.3), (3, 2, 1), (2, 1, 0), (2, 1, 1), (2, 2, 0.5)],
)
def test_equal_options_are_called_different_no_more_often_than_alpha(seeds, by_seed, by_sample):
    chance, studies = np.random.default_rng(0), 500
    alarms = covered = 0
    for _ in range(studies):
        options = [simulate(chance, seeds, by_seed, by_sample) for _ in range(4)]
        alarms += any(each.is_real for each in compare_pairs(options, 0.05))
        low, high = estimate(options[0]).interval(0.05)
        covered += low < 0 < high
    assert alarms <= stats.binom.ppf(0.95, studies, 0.05)
    assert covered >= stats.binom.ppf(0.05, studies, 0.95)


def test_always_right_beats_always_guessing_though_neither_varies():
    options = [Scores(np.full((1, 2), score), np.full((2, 10), score)) for score in (1, 1 / 3)]
    assert compare_pairs(options, 0.05)[0].is_real


def test_a_real_difference_is_found():
    chance = np.random.default_rng(0)
    pairs = ([simulate(chance, 5, 1, 0.5, shift) for shift in (0, 5)] for _ in range(200))
    assert np.mean([compare_pairs(pair, 0.05)[0].is_real for pair in pairs]) > 0.9


def test_equal_classifiers_on_overlapping_folds_are_rarely_called_different():
    """Nearest-centroid rules on two equally good features, really cross-validated."""
    chance, folds, alarms = np.random.default_rng(0), 5, 0
    y = np.arange(100) % 2
    held = np.arange(100) // 20 == np.arange(folds)[:, None]
    for _ in range(800):
        options = []
        for x in chance.normal(y, 1, (2, 100)):
            middles = (x * ~held).sum(axis=1, keepdims=True) / 80
            accuracies = (((x > middles) == y) & held).sum(axis=1, keepdims=True) / 20
            options.append(Scores(accuracies, np.empty((1, 0)), overlap=20 / 80))
        alarms += compare_pairs(options, 0.05)[0].is_real
    assert alarms <= 0.05 * 800


def test_without_blocks_it_is_the_paired_t_test():
    first, second = np.random.default_rng(1).normal(size=(2, 1, 6))
    (found,) = compare_pairs([Scores(each, np.empty((6, 0))) for each in (first, second)], 0.05)
    reference = stats.ttest_rel(first[0], second[0])
    assert found.p_value == pytest.approx(reference.pvalue)
    assert found.interval == pytest.approx(tuple(reference.confidence_interval()))


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8), st.floats(0.001, 0.999))
def test_holm_rejects_as_its_stepwise_rule_does(p_values, alpha):
    rejected = 0
    for rank, p_value in enumerate(sorted(p_values)):
        if p_value * (len(p_values) - rank) >= alpha:
            break
        rejected += 1
    assert sum(each < alpha for each in adjust_holm(p_values)) == rejected


def test_blocks_share_out_classes_and_keep_groups_whole():
    y = np.repeat([0, 1], [60, 120])
    blocks = cut_blocks(Split(np.empty((180, 1, 1)), np.arange(180), y))
    assert all(np.bincount(block.y).tolist() == [3, 6] for block in blocks)
    groups = np.arange(180) % 4
    blocks = cut_blocks(Split(np.empty((180, 1, 1)), np.arange(180), y, groups))
    assert [set(groups[block.rows]) for block in blocks] == [{0}, {1}, {2}, {3}]
    windows = Split(np.empty((180, 1, 1)), np.arange(180), np.empty((180, 1, 1)), span=60)
    assert [block.rows[0] for block in cut_blocks(windows)] == [0, 60, 120]


def judge(metric="test_mae", **errors_and_parameters):
    options = []
    for name, (errors, parameters) in errors_and_parameters.items():
        costs = {"parameters": parameters, "flops": 1, "train_seconds": 1, "latency_ms": 1}
        scores = Scores(np.array([errors]), np.empty((len(errors), 0)))
        options.append(Option({"size": name}, [], [], "", scores, costs))
    return StudyResult("id", "name", metric, Design(seeds=5, tune=0, alpha=0.05), options, 32)


@pytest.mark.parametrize("unit", [1, 1e-15, 1e15])
def test_a_tie_is_exact_and_the_unit_changes_nothing(unit):
    """The same errors in another order, and so with another rounding."""
    errors = unit * np.array([0.1, 0.2, 0.7, 0.3, 0.6])
    result = judge(one=(errors, 2), other=(errors[[1, 2, 3, 4, 0]], 1), bad=(2 * errors + unit, 1))
    tie, *losses = result.differences
    assert (tie.mean, tie.p_value) == (0, 1) and all(each.is_real for each in losses)
    assert " +0 ± " in repr(result)
    steady = judge(large=([0.3 * unit] * 5, 2), small=([(0.1 + 0.2) * unit] * 5, 1))
    assert steady.simplest.label == "small" and steady.differences[0].p_value == 1


def test_a_perfect_score_on_few_samples_is_not_certain():
    found = judge("test_accuracy", one=([1.0] * 5, 1), other=([1.0] * 5, 2)).as_dict()
    reach = 1.96**2 / (32 + 1.96**2)  # Wilson's, for none of 32
    assert found["rows"][0]["interval"] == pytest.approx([1 - reach, 1], 1e-3)
    assert found["differences"][0]["interval"] == pytest.approx([-reach, reach], 1e-3)


def test_the_verdict_says_when_the_simplest_option_is_surely_worse():
    errors = np.array([1.0, 2.0, 3.0, 4.0, 5.0])
    result = judge(large=(errors, 2), small=(errors * 1.001 + 0.1, 1))
    assert result.verdict.endswith("best is small, though its small loss is real.")


def test_the_verdict_names_what_is_real_and_the_simplest_good_option():
    chance = np.random.default_rng(2)

    def near(error):
        return error + chance.permutation([-1.0, -0.5, 0.0, 0.5, 1.0])

    result = judge(tiny=(near(30), 1), large=(near(10), 100), small=(near(10.2), 10))
    assert result.verdict == (
        "large scored best: it is better than tiny, and cannot be told apart from small. "
        "small is better than tiny. "
        "The simplest option within one standard error of the best is small."
    )


def test_each_option_gets_the_same_tuning_and_seeds(use_workers, store):
    workers = use_workers()
    recipe = make_recipe({RATE: LogRange(1e-3, 1e-1), "model.filters": Choice(4, 8)})
    vary = {"training.label_smoothing": "0,0.1", "training.momentum": [0.9, 0.5]}
    result = kcnn.study(recipe, vary=vary, seeds=2, tune=2)

    def tried(role, *paths):
        by_option = {}
        for run in store.runs(tags={ROLE_TAG: role}):
            option = tuple(run.params[path] for path in vary)
            by_option.setdefault(option, set()).add(tuple(str(run.params[p]) for p in paths))
        assert len(by_option) == 4
        (same,) = {frozenset(each) for each in by_option.values()}
        return same

    assert len(tried("trial", RATE, "seed", "model.filters")) == 2
    assert tried("repeat", "seed", "model.filters") == {("1", "[4]"), ("2", "[4]")}
    assert all((data.test is None) == (each.seed == 0) for _, each, _, data in workers.jobs)
    rows = result.as_dict()["rows"]
    for row in rows:
        scores = [store.find(run_id).metrics["test_accuracy"] for run_id in row["run_ids"]]
        assert row["mean"] == pytest.approx(np.mean(scores))
        assert 0 <= row["interval"][0] <= row["mean"] <= row["interval"][1] <= 1
        assert row["metrics"]["latency_ms"] > 0
    assert result.verdict in " ".join(repr(result).split())

    done = len(workers.jobs)
    assert kcnn.study(recipe, vary=vary, seeds=3, tune=2).run_id == result.run_id
    assert len(workers.jobs) == done + 4


def test_folds_are_scored_on_samples_that_their_tuning_never_saw(use_workers):
    workers = use_workers()
    groups = np.arange(120) // 6
    recipe = make_recipe(epochs=1, data=kcnn.data.Arrays(*make_arrays(), groups=groups))
    result = kcnn.study(recipe, vary={"training.momentum": [0.9, 0.5]}, folds=2, tune=1)
    assert [len(row["scores"]) for row in result.as_dict()["rows"]] == [2, 2]
    scored = {data.fingerprint: data.test.rows for *_, data in workers.jobs if data.test}
    assert not set.intersection(*map(set, scored.values()))
    for *_, data in workers.jobs:
        seen = np.concatenate([data.train.rows, data.validation.rows])
        assert not set(groups[seen]) & set(groups[scored[data.fingerprint]])


def test_folds_in_time_train_on_the_past_and_each_has_its_own_seeds(use_workers):
    workers = use_workers()
    days = np.arange("2020-01-01", "2020-09-01", dtype="datetime64[D]")
    rows = (f"{day},{n + np.sin(n):.3f}" for n, day in enumerate(days))
    Path("sales.csv").write_text("\n".join(["day,sales", *rows]))
    source = kcnn.data.Files("sales.csv", window=7, horizon=2, look_back=True)
    recipe = make_recipe(epochs=1, data=source, model="linear")
    options = {"vary": {RATE: [0.01, 0.1]}, "folds": 2, "tune": 0}
    assert kcnn.study(recipe, **options).metric == "test_mae"
    kcnn.study(recipe, seeds=2, **options)
    assert len(workers.jobs) == 8
    seeds = defaultdict(set)
    for _, trained, _, data in workers.jobs:
        assert max(data.train.y.max(), data.validation.y.max()) < data.test.y.min()
        seeds[data.test.rows[0], trained.training.learning_rate].add(trained.seed)
    assert [seeds[key] for key in sorted(seeds)] == [{1, 3}, {1, 3}, {2, 4}, {2, 4}]


def test_the_same_command_tries_a_failed_training_again(use_workers, monkeypatch):
    workers = use_workers()
    options = {"vary": {RATE: [0.01, 0.1]}, "seeds": 2, "tune": 0}

    def starve(recipe, dataset):
        if (recipe.seed, recipe.training.learning_rate) == (2, 0.1):
            raise MemoryError
        return start_fit(recipe, dataset)

    with monkeypatch.context() as starved:
        starved.setattr("kcnn.experiment.start_fit", starve)
        (option,) = kcnn.study(make_recipe(epochs=1), **options).unscored
    assert "MemoryError" in option.reason and "in starve" in option.reason
    assert not kcnn.study(make_recipe(epochs=1), **options).unscored
    assert len(workers.jobs) == 5
    assert {row["outcome"] for row in kcnn.compare().as_dict()["rows"]} == {"finished"}


def test_a_score_that_a_fold_cannot_have_is_refused_before_training(use_workers):
    workers, (x, y) = use_workers(), make_arrays()
    recipe = make_recipe(data=kcnn.data.Arrays(x, y, test=(x[y == 0] + 1, y[y == 0])))
    with pytest.raises(RecipeError, match="only one class, and so no test_auc"):
        kcnn.study(recipe, vary={RATE: [0.01, 0.1]}, objective="auc")
    assert not workers.jobs


def test_architectures_keep_the_options_that_were_set_and_twins_are_told_apart(use_workers):
    workers = use_workers()
    twins = [kcnn.models.MLP(activation=name) for name in ("relu", "tanh")]
    options = {"vary": {"model": ["linear", *twins]}, "seeds": 2, "tune": 0, "objective": "auc"}
    found = kcnn.study(make_recipe(epochs=1), {"model.l2": "0.01"}, **options).as_dict()
    assert {recipe.model.l2 for _, recipe, _, _ in workers.jobs} == {0.01}
    assert len({row["params"]["model"] for row in found["rows"]}) == 3
    assert found["metric"] == "test_auc"


def test_without_vary_the_recipes_choices_are_compared_and_its_rates_tuned(use_workers):
    use_workers()
    recipe = make_recipe({"training.momentum": Choice(0.9, 0.5), RATE: Choice(0.01, 0.1)}, epochs=1)
    rows = kcnn.study(recipe, seeds=2).as_dict()["rows"]
    assert [(list(row["params"]), list(row["tuned"][0])) for row in rows] == [
        (["training.momentum"], [RATE])
    ] * 2


def test_an_option_that_diverges_gets_no_score(use_workers):
    use_workers()
    result = kcnn.study(make_recipe(), vary={RATE: [1e30, 0.01]}, seeds=2)
    good, bad = result.as_dict()["rows"]
    assert (good["status"], bad["status"]) == ("FINISHED", "FAILED")
    assert "2 of 2 runs diverged" in bad["reason"] and "has no score" in repr(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {RATE: "0.1..0.2"}}, "listed values"),
        ({"vary": {RATE: "0.1,0.10"}}, "two different options"),
        ({"vary": {RATE: "0.1,0.2"}, "seeds": 1}, "at least 2 seeds"),
        ({"vary": {"model.pooling": "max,mxed"}}, "Did you mean 'mixed'"),
        ({"vary": {"data.split_seed": "0,1"}}, "changes the test samples"),
        ({"vary": {"training.batch_size": range(1, 200)}}, "100 options at most"),
    ],
)
def test_a_study_that_could_not_be_fair_is_refused(use_workers, store, options, message):
    use_workers()
    with pytest.raises(RecipeError, match=message):
        kcnn.study(make_recipe(), **options)
    assert not store.runs()
