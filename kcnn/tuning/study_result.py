"""What a study found, and what may be concluded from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import scipy  # loads its parts on first use
from rich.console import Group, RenderableType

from kcnn.console import Result
from kcnn.runs import higher_is_better
from kcnn.runs.sheets import draw_lines, draw_table, show_cell
from kcnn.tuning.budget import Design
from kcnn.tuning.statistics import Difference, Estimate, Scores, compare_pairs, estimate

STUDY_FILE = "study.json"


@dataclass(eq=False)
class Option:
    params: dict[str, Any]
    tuned: list[dict[str, Any]]  # for each fold
    run_ids: list[str]
    reason: str = ""  # why it has no scores
    scores: Scores | None = None
    costs: dict[str, float] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return label_option(self.params)


def label_option(params: Mapping[str, Any]) -> str:
    """A notebook's classes go by their bare names."""
    texts = ("none" if value is None else show_cell(value) for value in params.values())
    return "/".join(text.removeprefix("__main__:") for text in texts)


class StudyResult(Result):
    def __init__(
        self,
        run_id: str,
        name: str,
        metric: str,
        design: Design,
        options: list[Option],
        samples: int,
    ) -> None:
        """`samples` is how many separate ones were held out, over all folds."""
        self._samples = samples
        self.run_id, self.name, self.metric, self.design = run_id, name, metric, design
        sign = -1 if higher_is_better(metric) else 1
        scored = [(option, option.scores) for option in options if option.scores]
        scored.sort(key=lambda pair: sign * pair[1].whole.mean())
        self.ranked = [option for option, _ in scored]
        self.unscored = [option for option in options if not option.scores]
        self.estimates = [estimate(scores) for _, scores in scored]
        pairs = compare_pairs([scores for _, scores in scored], design.alpha)
        self.differences = list(map(self._widen, pairs))
        self.best, reach = self.ranked[0], self.estimates[0].error
        near = [
            self.ranked[each.second]
            for each in self.differences
            if each.first == 0 and abs(each.mean) <= reach
        ]
        self.simplest = min(
            [self.best, *near], key=lambda o: (o.costs["parameters"], o.costs["flops"])
        )

    def _bound(self, found: Estimate) -> list[float]:
        """Its interval, within what the score can be."""
        low, high = found.interval(self.design.alpha)
        if not higher_is_better(self.metric):
            return [max(0.0, low), high]
        least_low, least_high = self._bound_share(found.mean)
        return [max(0.0, min(low, least_low)), min(1.0, max(high, least_high))]

    def _widen(self, gap: Difference) -> Difference:
        """Options that agree on every held-out sample may yet differ on others."""
        if gap.is_real or not higher_is_better(self.metric):
            return gap
        margin = max(gap.interval[1] - gap.mean, self._bound_share(0)[1])
        return replace(gap, interval=(gap.mean - margin, gap.mean + margin))

    def _bound_share(self, share: float) -> tuple[float, float]:
        """Wilson's interval. Blocks that are all right show no spread, however few the samples."""
        counted = scipy.stats.binomtest(round(share * self._samples), self._samples)
        low, high = counted.proportion_ci(1 - self.design.alpha, "wilson")
        return float(low), float(high)

    def _from_best(self, rank: int) -> Difference | None:
        return next((d for d in self.differences if (d.first, d.second) == (0, rank)), None)

    @property
    def verdict(self) -> str:
        sentences = []
        for rank, option in enumerate(self.ranked):
            pairs = [each for each in self.differences if each.first == rank]
            beaten = [self.ranked[each.second].label for each in pairs if each.is_real]
            alike = [self.ranked[each.second].label for each in pairs if not each.is_real]
            claims = [f"is better than {_join(beaten, 'and')}"] if beaten else []
            if rank == 0 and alike:
                claims.append(f"cannot be told apart from {_join(alike, 'or')}")
            if rank == 0:
                joined = f": it {', and '.join(claims)}" if claims else ""
                sentences.append(f"{option.label} scored best{joined}.")
            elif claims:
                sentences.append(f"{option.label} {claims[0]}.")
        if len(self.ranked) > 2 and not all(d.is_real for d in self.differences if d.first):
            sentences.append("No other difference is beyond chance.")
        gap = self._from_best(self.ranked.index(self.simplest))
        sentences.append(
            f"The simplest option within one standard error of the best is {self.simplest.label}"
            + (", though its small loss is real." if gap and gap.is_real else ".")
        )
        return " ".join(sentences)

    def as_dict(self) -> dict[str, Any]:
        rows = [
            {
                "params": option.params,
                "status": "FINISHED",
                "mean": found.mean,
                "standard_error": found.error,
                "interval": self._bound(found),
                "scores": option.scores.whole.ravel().tolist() if option.scores else [],
                "metrics": {self.metric: found.mean, **option.costs},
                "tuned": option.tuned,
                "run_ids": option.run_ids,
            }
            for option, found in zip(self.ranked, self.estimates, strict=True)
        ]
        rows += [
            {"params": o.params, "status": "FAILED", "reason": o.reason, "run_ids": o.run_ids}
            for o in self.unscored
        ]
        differences = [
            {
                "first": self.ranked[each.first].params,
                "second": self.ranked[each.second].params,
                "difference": each.mean,
                "interval": list(each.interval),
                "p_value": each.p_value,
                "is_real": each.is_real,
            }
            for each in self.differences
        ]
        return {
            "run_id": self.run_id,
            "metric": self.metric,
            **self.design.flatten(),
            "rows": rows,
            "differences": differences,
            "best": self.best.params,
            "simplest": self.simplest.params,
            "verdict": self.verdict,
        }

    def __rich__(self) -> RenderableType:
        design, rows = self.design, []
        for rank, (option, found) in enumerate(zip(self.ranked, self.estimates, strict=True)):
            gap = self._from_best(rank)
            rows.append(
                [
                    option.label,
                    found.mean,
                    " to ".join(f"{end:.4g}" for end in self._bound(found)),
                    gap and f"{0 - gap.mean:+.2g} ± {gap.interval[1] - gap.mean:.2g}",
                    gap and f"{gap.p_value:.2g}",
                    round(option.costs["parameters"]),
                    f"{option.costs['train_seconds']:.1f}",
                    f"{option.costs['latency_ms']:.2f}",
                ]
            )
        varied = "/".join(self.best.params)
        header = [varied, self.metric, "interval", "from best", "p"]
        header += ["parameters", "train s", "latency ms"]
        folds = f" on each of {design.folds} folds" if design.folds else ""
        lines = [
            *(f"{option.label} has no score. {option.reason}" for option in self.unscored),
            "",
            self.verdict,
            f"Study {self.name} ({self.run_id[:8]}): {design.seeds} seed{'s' * (design.seeds > 1)}"
            f"{folds}; {100 - 100 * design.alpha:g}% intervals; "
            "p corrected for comparing every pair.",
            f"Next: kcnn report {self.run_id[:8]}",
        ]
        return Group(draw_table(header, rows), *draw_lines(lines))


def _join(labels: list[str], word: str) -> str:
    return f" {word} ".join(filter(None, [", ".join(labels[:-1]), labels[-1]]))
