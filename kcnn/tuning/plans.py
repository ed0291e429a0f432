"""What is to be trained: a fixed batch of recipes, or a search that decides as it goes."""

import math
from collections.abc import Callable, Iterable
from functools import partial

from kcnn.errors import RecipeError
from kcnn.tuning import halving
from kcnn.tuning.budget import Clock, Strategy
from kcnn.tuning.journal import Journal
from kcnn.tuning.oracles import find_untried, propose
from kcnn.tuning.space import Point, SearchSpace
from kcnn.tuning.trial import Trial, digest

_LOOKAHEAD = 64  # trials made ahead of time, so that a worker can pick those it has traced
_MOST_REJECTED = 200  # in a row
_MOST_FAILED = 20  # with not one that worked


class Batch:
    keep = 0  # how many of the best trials keep their last checkpoint

    def __init__(self, trials: Iterable[Trial] = ()) -> None:
        self.trials = list(trials)

    def offer(self) -> list[Trial]:
        """The trials that a free worker may choose from, the most wanted first."""
        return [trial for trial in self.trials if trial.is_waiting]

    def review(self, trial: Trial) -> list[Trial]:
        """Hears that a trial has reported, and returns any others that it has therefore stopped."""
        return []

    def release(self) -> list[Trial]:
        """The finished trials whose checkpoints were kept, and can no longer matter."""
        return []

    def seconds_left(self) -> float:
        return math.inf


class Search(Batch):
    def __init__(
        self,
        journal: Journal,
        space: SearchSpace,
        strategy: Strategy,
        trials: int | None,
        *,
        group: str = "",
        keep: int = 0,
        reserve: Callable[[], float] = lambda: 0.0,
    ) -> None:
        """`reserve` gives the seconds to leave for what follows the trials."""
        super().__init__()
        self.keep = keep
        self.space = space
        self.skipped: list[tuple[Point, str]] = []
        self._journal = journal
        self._clock: Clock = journal.clock
        self._strategy = strategy
        self._most = trials or math.inf
        self._group = group
        self._reserve = reserve
        self._rungs = (
            halving.count_rungs(space.recipe.training.epochs) if strategy.stop_early else 1
        )
        self._seen: set[str] = set()
        self._rejected = 0
        for point in space.own, *journal.find_points(group):
            self._admit(point)
        self._start_proposing()
        # Knowing the scores is worth more than saving a trace; so is having one when time is up.
        self._eager = strategy.tuner == "bayesian" or self._clock.limit < math.inf

    def _start_proposing(self) -> None:
        self._points = propose(self.space, self._strategy.tuner, lambda: self.trials)
        self._exhausted = False

    def _admit(self, point: Point) -> None:
        if (name := digest(point)) in self._seen:
            return
        self._seen.add(name)
        try:
            recipe = self.space.apply(point)
            rungs = halving.place_rungs(recipe.training.epochs, self._rungs)
            self._journal.check_comparable("validation", recipe, self.space.recipe)
        except RecipeError as error:
            self.skipped.append((point, str(error)))
            return
        trial = self._journal.make_trial("trial", recipe, rungs)
        if trial.key not in self._seen:  # two points can spell the same recipe
            self._seen.add(trial.key)
            trial.group, trial.point = self._group, point
            if self._strategy.tuner == "hyperband" and not (trial.epochs or trial.outcome):
                trial.level = halving.choose_bracket(len(self.trials), self._rungs)
            self.trials.append(trial)

    @property
    def full_seconds(self) -> float:
        """How long one whole training takes, going by the trials so far."""
        begun = [
            trial for trial in self.trials if trial.epochs and trial.outcome in ("", "finished")
        ]
        furthest = max((len(trial.marks) for trial in begun), default=0)
        whole = [trial.full_seconds for trial in begun if len(trial.marks) == furthest]
        return sum(whole) / len(whole) if whole else 0.0

    def seconds_left(self) -> float:
        if self._clock.limit == math.inf or not any(t.standing()[0] <= 0 for t in self.trials):
            return math.inf  # a search ends with at least one score
        return self._clock.left - self._reserve()

    def _wants_more(self) -> bool:
        failed = sum(trial.outcome in ("failed", "diverged") for trial in self.trials)
        if failed >= _MOST_FAILED and not any(trial.marks for trial in self.trials):
            return False
        return (
            not self._exhausted
            and len(self.trials) < self._most
            and self._rejected < _MOST_REJECTED
            and self.seconds_left() > self.full_seconds
        )

    def _draw(self, count: int) -> None:
        goal = min(len(self.trials) + count, self._most)
        while len(self.trials) < goal and not self._exhausted:
            point = next(self._points, None)
            self._exhausted = point is None
            if point is not None:
                self._admit(point)

    def offer(self) -> list[Trial]:
        if (seconds := self.seconds_left()) <= 0:
            return []
        promotable = partial(halving.find_promotable, self.trials, self._rungs, seconds=seconds)
        waiting = self._find_waiting(seconds)
        if self._wants_more():
            if not self._eager:
                self._draw(_LOOKAHEAD - len(waiting))
            elif not waiting:
                if best := promotable(more_coming=True):
                    return best
                self._draw(1)
        return self._find_waiting(seconds) or promotable(more_coming=False)

    def _find_waiting(self, seconds: float) -> list[Trial]:
        """A trial that cannot finish in time cannot win."""
        return [trial for trial in super().offer() if trial.seconds_to_go <= seconds]

    def review(self, trial: Trial) -> list[Trial]:
        self._rejected = self._rejected + 1 if trial.outcome == "rejected" else 0
        if trial.outcome == "rejected":
            self.trials.remove(trial)
            self.skipped.append((trial.point, trial.reason))
            if set(find_untried(self.space, self.trials)) & trial.point.items():
                self._start_proposing()  # to try those values beside others
        total = len(self.trials)
        if self._wants_more():  # by time alone, the lower half is out of reach of the best third
            total = int(self._most) if self._most < math.inf else total * 3 // 2 + 9
        hopeless = halving.find_hopeless(self.trials, self._rungs, total)
        if self._clock.limit == math.inf and not (any(t.busy for t in self.trials) or self.offer()):
            hopeless = [each for each in self.trials if each.is_paused]
        for each in hopeless:
            each.outcome = "stopped"
        trial.kept = trial.outcome == "finished" and trial in self.leaders(self.keep)
        return hopeless

    def release(self) -> list[Trial]:
        kept = sorted((trial for trial in self.trials if trial.kept), key=Trial.standing)
        for trial in kept[self.keep :]:
            trial.kept = False
        return kept[self.keep :]

    def leaders(self, count: int) -> list[Trial]:
        """The best of those that came furthest."""
        ranked = sorted((t for t in self.trials if t.standing()[0] <= 0), key=Trial.standing)
        return [trial for trial in ranked if len(trial.marks) == len(ranked[0].marks)][:count]

    def explain_failure(self) -> RecipeError:
        causes = [(trial.point, trial.reason) for trial in self.trials] + self.skipped
        first = {reason: point for point, reason in reversed(causes[:20]) if reason}
        lines = [f"  {self.space.spell(point)}: {reason}" for reason, point in first.items()]
        return RecipeError("\n".join(["No trial could be trained.", *lines[::-1][:5]]))
