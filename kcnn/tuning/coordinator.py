"""The one process that decides and writes: it keeps every worker busy until the plans are done."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import suppress
from functools import lru_cache
from typing import Any

from kcnn.console import note, open_progress
from kcnn.experiment import structure_of
from kcnn.tuning.budget import Limits
from kcnn.tuning.job import Job, Report, work
from kcnn.tuning.journal import Journal
from kcnn.tuning.packing import pack
from kcnn.tuning.plans import Batch
from kcnn.tuning.trial import Trial
from kcnn.tuning.workers import Workers

# A worker reports after the epoch that passes this many seconds: the most that a crash can lose.
REPORT_SECONDS = 15.0
_MOST_LOSSES = 3
_TRACES_KEPT = 8


class Coordinator:
    def __init__(
        self, workers: Workers, journal: Journal, limits: Limits, *, time_latency: bool
    ) -> None:
        self._workers, self._journal, self._limits = workers, journal, limits
        self._time_latency = time_latency or limits.max_latency_ms is not None
        self._running: dict[Future[Report], tuple[Executor, Batch, Trial]] = {}
        self._last: dict[Executor, Trial] = {}
        self._traced: dict[Executor, deque[object]] = defaultdict(
            lambda: deque(maxlen=_TRACES_KEPT)
        )
        self._structure = lru_cache(1024)(lambda t: (structure_of(t.recipe), id(t.dataset)))
        self._executors: list[Executor] = []
        self._counted = -math.inf

    def count_workers(self) -> int:
        if time.monotonic() > self._counted + 1 or not self._running:
            self._executors, self._counted = self._workers.executors(), time.monotonic()
        return len(self._executors)

    def run(self, title: str, plans: Sequence[Batch], expected: int | None) -> None:
        with open_progress() as progress:
            bar = progress.add_task(title, total=expected)
            while self._dispatch(plans):
                self._journal.begin()  # takes seconds at first, which the workers spend training
                done = wait(self._running, timeout=2, return_when=FIRST_COMPLETED).done
                news: dict[Trial, Report | None] = {}
                for future in [future for future in self._running if future in done]:
                    self._collect(future, news)
                self._dispatch(plans)  # before writing, so that no worker waits for the store
                for trial, report in news.items():
                    self._journal.record(trial, report)
                for plan in plans:
                    self._journal.discard_checkpoints(plan.release())
                trials = [trial for plan in plans for trial in plan.trials]
                ended = sum(bool(trial.outcome) or trial.is_paused for trial in trials)
                progress.update(bar, completed=ended)
        for plan in plans:
            for trial in plan.trials:
                if not trial.outcome:
                    self._journal.shelve(trial)

    def _dispatch(self, plans: Sequence[Batch]) -> bool:
        """Gives each free worker a trial, and says whether anything is under way."""
        self.count_workers()
        busy = {executor for executor, _, _ in self._running.values()}
        for executor in self._executors:
            if executor not in busy:
                offers = [(plan, trial) for plan in plans for trial in plan.offer()]
                if not offers:
                    break
                self._submit(executor, *self._choose(executor, offers))
        return bool(self._running)

    def _choose(self, executor: Executor, offers: list[tuple[Batch, Trial]]) -> tuple[Batch, Trial]:
        """What this worker has in memory, else what it has traced, else what nobody has."""
        anywhere = {structure for traced in self._traced.values() for structure in traced}

        def effort(offer: tuple[Batch, Trial]) -> tuple[bool, ...]:
            trial = offer[1]
            structure = self._structure(trial)
            here = structure in self._traced[executor]
            held = trial is self._last.get(executor)
            return not held, not trial.epochs, not here, not here and structure in anywhere

        return min(offers, key=effort)

    def _submit(self, executor: Executor, plan: Batch, trial: Trial) -> None:
        trial.level += trial.is_paused
        is_scored = trial.role == "repeat"
        job = Job(
            search=self._journal.identity,
            trial=trial.key,
            # The data may be arrays, with the test split among them.
            recipe=pack(trial.recipe.model_copy(update={"data": None, "space": {}})),
            start=trial.epochs,
            until=trial.rungs[trial.level],
            seconds=min(REPORT_SECONDS, plan.seconds_left()),
            checkpoint=self._journal.read_checkpoint(trial),
            limits=dict(self._limits) if trial.role == "trial" else {},
            time_latency=self._time_latency and (is_scored or not trial.group),
            objective=trial.objective,
            keep=plan.keep > 0,
        )
        data: Any = self._workers.share(trial.dataset, with_test=is_scored)
        self._running[executor.submit(work, job, data)] = executor, plan, trial
        trial.busy = True
        self._last[executor] = trial
        with suppress(ValueError):
            self._traced[executor].remove(self._structure(trial))
        self._traced[executor].append(self._structure(trial))

    def _collect(self, future: Future[Report], news: dict[Trial, Report | None]) -> None:
        """Adds to `news` each trial whose run is now behind."""
        executor, plan, trial = self._running.pop(future)
        trial.busy = False
        try:
            report = future.result()
        except Exception as error:
            self._traced.pop(executor, None)
            # Count again: if the whole cluster has gone, that is no fault of the trial's.
            self._counted = -math.inf
            trial.losses += 1
            if trial.losses < _MOST_LOSSES:
                note("A worker died. Its trial goes on from the last checkpoint.")
                return
            reason = (
                f"Its worker died {_MOST_LOSSES} times, perhaps out of memory ({error!r:.200})."
            )
            report = Report(outcome="failed", reason=reason)
        if report.outcome == "rejected" and (trial.role != "trial" or trial.epochs):
            report.outcome = "failed"
        trial.absorb(report)
        if trial.outcome in ("failed", "diverged"):
            note(f"A {trial.role} {trial.outcome}: {trial.reason}")
        if trial.outcome != "rejected":
            news[trial] = report
        for stopped in plan.review(trial):
            news.setdefault(stopped, None)
