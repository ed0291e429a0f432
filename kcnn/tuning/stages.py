"""A search's three stages: the trials, the confirmation and the final training."""

import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean

from kcnn import runs
from kcnn.config import Choice
from kcnn.console import note
from kcnn.errors import RecipeError, StoreError
from kcnn.experiment import Recipe, train_recipe
from kcnn.experiment.stored import CHECKPOINT_FILE
from kcnn.training import checkpoints
from kcnn.tuning.budget import CONFIRMATION_SEEDS, DEFAULT_TRIALS, Budget, Limits, Strategy
from kcnn.tuning.coordinator import Coordinator
from kcnn.tuning.journal import Journal
from kcnn.tuning.plans import Batch, Search
from kcnn.tuning.search_result import RECIPE_FILE, SUMMARY_FILE
from kcnn.tuning.space import SearchSpace
from kcnn.tuning.trial import KEY_TAG, Trial, choose_seeds
from kcnn.tuning.winner import write_recipe
from kcnn.tuning.workers import Workers

END_TAG = "kcnn.end"  # on a finished search: its budget, and how many runs it came to
_SCORING_SECONDS = 4.0  # to score the winner and save it, roughly


class Stages:
    def __init__(
        self,
        journal: Journal,
        workers: Workers,
        recipe: Recipe,
        strategy: Strategy,
        budget: Budget,
        limits: Limits,
    ) -> None:
        if not recipe.space:
            raise RecipeError(
                "There is nothing to search. Give the recipe a space, or add --vary, "
                "as in --vary model.pooling=max,mixed."
            )
        if journal.load_data(recipe).validation is None:
            raise RecipeError("A search needs a validation split. Set data.validation=0.1.")
        self._journal, self._workers, self._recipe, self._budget = journal, workers, recipe, budget
        self._coordinator = Coordinator(workers, journal, limits, time_latency=False)
        self._seconds: dict[str, float] = {}
        space = SearchSpace(recipe, recipe.space)
        space.check()
        self._most = budget.trials
        if not (budget.trials or budget.minutes or strategy.tuner == "grid"):
            widest = (len(d.values) for d in space.dimensions.values() if isinstance(d, Choice))
            self._most = max(DEFAULT_TRIALS, 2 * max(widest, default=0))
        # The winning trial's training is the final one, unless callbacks expect to see it all.
        keep = 0 if recipe.training.callbacks else max(1, budget.confirm)
        self._search = Search(
            journal, space, strategy, self._most, keep=keep, reserve=self._reserve
        )

    def run(self) -> str:
        """Returns the id of the search's run."""
        previous = self._journal.previous
        if previous and self._is_finished(previous):
            note("It is finished. A larger --trials or --minutes extends it.")
            return previous.id
        with self._timing("trials"):
            note(f"Searching {', '.join(self._search.space.dimensions)}.")
            self._coordinator.run("Trials", [self._search], self._most)
        leaders = self._search.leaders(max(1, self._budget.confirm))
        if not leaders:
            self._journal.disown()
            raise self._search.explain_failure()
        with self._timing("confirmation"):
            winner, repeats = self._confirm(leaders)
        self._workers.close()  # the final training has the machine to itself
        with self._timing("final"):
            final = self._train(winner)
        self._summarise(winner, repeats, final)
        self._search.keep = 0
        self._journal.discard_checkpoints(self._search.release())
        parent = self._journal.parent
        parent.set_tags({runs.FINAL_TAG: final.id, END_TAG: self._describe_end(parent.id)})
        return parent.id

    def _is_finished(self, run: runs.Run) -> bool:
        """Under this budget, and with none of its runs deleted since."""
        return run.status == "FINISHED" and run.tags.get(END_TAG) == self._describe_end(run.id)

    def _describe_end(self, run_id: str) -> str:
        return json.dumps({**dict(self._budget), "runs": len(self._journal.store.children(run_id))})

    @contextmanager
    def _timing(self, stage: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._seconds[stage] = time.monotonic() - start

    def _time_confirmation(self) -> float:
        """Zero if it would take more than a third of the time budget, and so is left out."""
        trainings = self._budget.confirm * CONFIRMATION_SEEDS if self._budget.confirm > 1 else 0
        rounds = math.ceil(trainings / max(1, self._coordinator.count_workers()))
        seconds = rounds * self._search.full_seconds
        return seconds if seconds < self._journal.clock.limit / 3 else 0.0

    def _reserve(self) -> float:
        (leader,) = self._search.leaders(1)
        final = leader.seconds_to_go if self._search.keep else leader.full_seconds
        return self._time_confirmation() + final + _SCORING_SECONDS

    def _confirm(self, leaders: list[Trial]) -> tuple[Trial, dict[Trial, list[Trial]]]:
        """The best of many trials was also the luckiest. Seeds that it has not met decide."""
        if len(leaders) < 2:
            return leaders[0], {}
        if not self._time_confirmation():
            note("The time budget leaves no room to confirm the best trials on fresh seeds.")
            return leaders[0], {}
        note(f"Confirming the best {len(leaders)} on {CONFIRMATION_SEEDS} fresh seeds each.")
        repeats = {
            leader: [
                self._journal.make_trial("confirmation", leader.recipe.override({"seed": seed}))
                for seed in choose_seeds(self._recipe, CONFIRMATION_SEEDS)
            ]
            for leader in leaders
        }
        batch = Batch(trial for trials in repeats.values() for trial in trials)
        self._coordinator.run("Confirmation", [batch], len(batch.trials))

        def merit(leader: Trial) -> tuple[float, ...]:
            marks = [trial.marks[-1] for trial in repeats[leader] if trial.outcome == "finished"]
            return -len(marks), *map(fmean, zip(*marks, strict=True))

        return min(leaders, key=merit), repeats

    def _train(self, winner: Trial) -> runs.Run:
        """A winner that an extension did not unseat is neither trained nor tested again."""
        store, parent = self._journal.store, self._journal.parent
        finals = [
            run for run in store.children(parent.id) if run.tags.get(runs.ROLE_TAG) == "final"
        ]
        for run in finals:
            store.amend(run).remove_file(CHECKPOINT_FILE)  # of one that was interrupted
            if run.tags[KEY_TAG] == winner.key and run.status == "FINISHED":
                return run
        checkpoint = self._journal.read_checkpoint(winner) if self._search.keep else None
        try:
            checkpoints.unpack(checkpoint or b"")
        except StoreError:  # gone with an earlier command's end, or damaged
            checkpoint = None
        note("Scoring the winner." if checkpoint and winner.outcome else "Training the winner.")
        trained = train_recipe(
            winner.recipe,
            winner.dataset,
            parent=parent.id,
            experiment=parent.experiment,
            name=f"{parent.name}-final" + (f"-{len(finals) + 1}" if finals else ""),
            tags={
                runs.ROLE_TAG: "final",
                runs.OBJECTIVE_TAG: winner.objective,
                KEY_TAG: winner.key,
            },
            checkpoint=checkpoint,
        )
        return store.find(trained.run_id)

    def _summarise(self, winner: Trial, repeats: dict[Trial, list[Trial]], final: runs.Run) -> None:
        parent, ids, space = self._journal.parent, self._journal.run_ids, self._search.space
        summary = {
            "searched": list(space.dimensions),
            "objective": winner.objective,
            "task": winner.dataset.task,
            "test_size": winner.dataset.test.independent if winner.dataset.test else 0,
            "best_trial": ids[winner.key],
            "confirmations": {
                ids[leader.key]: [ids[trial.key] for trial in trials]
                for leader, trials in repeats.items()
            },
            "skipped": [
                {"params": space.spell(point), "reason": reason}
                for point, reason in self._search.skipped[:1000]
            ],
            "seconds": self._seconds,
        }
        parent.log_json(SUMMARY_FILE, summary)
        scores = {k: v for k, v in final.metrics.items() if k.startswith(("val_", "test_"))}
        parent.log_metrics(scores, step=len(self._search.trials))
        headline = f"The winner of the search {parent.name}, as trained in run {final.id[:8]}."
        parent.log_bytes(RECIPE_FILE, write_recipe(winner.recipe, headline).encode())
