"""The report of a search, followed by that of its final model."""

from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

from kcnn import runs
from kcnn.inspection import searches
from kcnn.inspection.answers import spell_time
from kcnn.inspection.charts import count, shorten, spell_metric, spell_score
from kcnn.inspection.page import Page, Section, Table
from kcnn.inspection.probe import NotApplicableError
from kcnn.inspection.run_page import describe_run, draw
from kcnn.inspection.trials import Trials, measure_importance, read_trials
from kcnn.runs import Run, Store
from kcnn.tuning.search_result import SUMMARY_FILE

_MOST_EFFECTS = 12


def describe_search(run: Run, data: Any = None, convolution: str | None = None) -> Page:
    found = read_trials(run)
    skipped = run.json(SUMMARY_FILE)["skipped"] if run.has_file(SUMMARY_FILE) else []
    page = describe_trials(found, [each["reason"] for each in skipped])
    page.title, page.about = (
        run.name,
        [run.tags.get(runs.DATA_NAME_TAG, run.experiment), run.id[:8]],
    )
    if run.outcome != "finished":
        page.notes.append(f"This search is {run.outcome}: these are its trials so far.")
    if runs.FINAL_TAG in run.tags or data is not None or convolution:
        final = describe_run(Store.open().find_model(run.id), data, convolution)
        scores = final.answer.split(". ")[0].removesuffix(".")
        page.answer += f" {scores.replace('The model', 'The final model', 1)}."
        page.highlights += final.highlights[:2]
        page.notes += final.notes
        for section in final.sections:
            section.title = f"Final model: {section.title[0].lower()}{section.title[1:]}"
        page.sections += final.sections
    return page


def describe_trials(found: Trials, skipped: list[str]) -> Page:
    """`skipped` has the reason for each point that was never tried."""
    paths = found.searched
    with suppress(NotApplicableError):
        paths = list(measure_importance(found).shares)
    plots = (
        searches.plot_progress,
        searches.plot_front,
        searches.plot_importance,
        searches.plot_outcomes,
    )
    effects = (partial(searches.plot_effect, found, path) for path in paths[:_MOST_EFFECTS])
    sections = [
        Section("The search", draw(*(partial(plot, found) for plot in plots))),
        Section("Each option's effect", draw(*effects)),
        Section("Trials", tables=_tabulate(found, skipped)),
    ]
    seconds = max((trial.seconds for trial in found.trials), default=0)
    highlights = [("trials", f"{len(found.trials):,}"), ("time for trials", spell_time(seconds))]
    return Page("search", "", [], _answer(found), sections, highlights)


def _answer(found: Trials) -> str:
    total = count(len(found.trials), "trial")
    if not found.finished:
        return f"Of {total}, none has finished."
    best = next((trial for trial in found.trials if trial.id == found.winner), found.finished[0])
    options = ", ".join(f"{path}={shorten(value, 40)}" for path, value in best.params.items())
    if found.winner:
        return f"The winner of {total} is {options}."
    value = spell_score(found.objective, best.metrics[found.objective])
    return (
        f"The best of {total} is {options}, with a {spell_metric(found.objective)} of {value}. "
        "The best of many is also the luckiest, so expect less on new data."
    )


def _tabulate(found: Trials, skipped: list[str]) -> list[Table]:
    done = {trial.id for trial in found.finished}
    others = sorted(
        (trial for trial in found.trials if trial.id not in done),
        key=lambda t: (-len(t.curve), -found.sign * t.metrics.get(found.objective, 0)),
    )
    rows = [
        [
            trial.id[:8],
            "winner" if trial.id == found.winner else trial.outcome,
            trial.metrics.get(found.objective),
            len(trial.curve),
            *(shorten(trial.params[p], 60) if p in trial.params else "" for p in found.searched),
        ]
        for trial in (*found.finished, *others)
    ]
    header = ["trial", "outcome", found.objective, "epochs", *found.searched]
    caption = "Where the best were trained again on fresh seeds, those scores chose the winner."
    tables = [Table("The best trials", header, rows[:10], caption * bool(found.winner))]
    if len(rows) > 10:
        tables.append(Table(f"All {len(rows):,} trials", header, rows, folded=True))
    causes = Counter((trial.outcome, trial.reason[:300]) for trial in found.trials if trial.reason)
    causes.update(("skipped", reason[:300]) for reason in skipped)
    if causes:
        reasons = [[number, *cause] for cause, number in causes.most_common(10)]
        caption = f"These are the commonest 10 of {len(causes)} reasons." * (len(causes) > 10)
        tables.append(Table("What went wrong", ["trials", "outcome", "reason"], reasons, caption))
    return tables if rows else []
