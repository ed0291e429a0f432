"""The sentences and the few numbers that a run's report opens with."""

from collections.abc import Mapping

import numpy as np

from kcnn.data import Split
from kcnn.experiment.scores import BASELINES
from kcnn.inspection.charts import count, spell_metric, spell_score
from kcnn.inspection.classes import score_classes
from kcnn.inspection.curves import Verdict
from kcnn.runs import OBJECTIVE_TAG, REASON_TAG, Run, higher_is_better, on_test
from kcnn.training.metrics import accuracy_interval

_FITS = {
    "over": "It over-fits: more data or more regularisation may do better.",
    "under": "It under-fits: longer training or a larger network may do better.",
    "good": "It neither over- nor under-fits markedly.",
    "unknown": "",
}


def find_headline(run: Run, metrics: Mapping[str, float]) -> str | None:
    """The run's objective, on the test split if it has one."""
    objective = run.tags.get(OBJECTIVE_TAG, "val_loss")
    names = on_test(objective), objective
    return next((name for name in names if name in metrics), None)


def answer_for_run(
    run: Run,
    metrics: Mapping[str, float],
    task: str,
    verdict: Verdict,
    answers: tuple[Split, np.ndarray] | None,
) -> str:
    """`answers` are the samples and predictions behind the headline score, if they are at hand."""
    if run.outcome != "finished":
        state = "is still running" if run.outcome == "running" else f"ended as {run.outcome}"
        return f"This run {state}. {run.tags.get(REASON_TAG, '')[:400]}".strip()
    if not (name := find_headline(run, metrics)):
        return "This run has no score on held-out data, so nothing says how good it is."
    value = metrics[name]
    sentence = f"The model's {spell_metric(name)} is {spell_score(name, value)}"
    sentence += f" on {count(len(answers[0]), 'sample')}" if answers else ""
    margins = value, value
    if answers and "accuracy" in name:
        split, predicted = answers
        margins = accuracy_interval(value, split.independent)
        if "balanced" in name:
            share = split.independent / len(split)
            margins = score_classes(split.y, predicted).bound_balanced_accuracy(share)
        sentence += f" (95% interval {margins[0]:.1%} to {margins[1]:.1%})"
    rivals = {
        BASELINES.get(task, "baseline"): f"baseline_{name}",
        "last season": f"seasonal_{name}",
    }
    sign = 1 if higher_is_better(name) else -1
    if known := {rule: metrics[key] for rule, key in rivals.items() if key in metrics}:
        rule = max(known, key=lambda rule: sign * known[rule])
        better = all(sign * margin > sign * known[rule] for margin in margins)
        doubt = "not clearly" if sign * value > sign * known[rule] else "no"
        link = "against" if better else f"which is {doubt} better than"
        sentence += f", {link} {spell_score(name, known[rule])} for the {rule}"
    return f"{sentence}. {_FITS[verdict.fit]}".strip()


def highlight_run(run: Run, metrics: Mapping[str, float]) -> list[tuple[str, str]]:
    name = find_headline(run, metrics)
    shown = [(spell_metric(name), spell_score(name, metrics[name]))] if name else []
    if "parameters" in metrics:
        shown.append(("parameters", f"{metrics['parameters']:,.0f}"))
    if "flops" in metrics:
        millions = metrics["flops"] / 1e6
        shown.append(("MFLOP a sample", f"{millions:,.0f}" if millions > 99 else f"{millions:.3g}"))
    if "train_seconds" in metrics:
        shown.append(("training", spell_time(metrics["train_seconds"])))
    return shown


def spell_time(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.{int(seconds < 10)}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
