"""Time stamps: finding their column, reading their spelling, and the season that they imply."""

import re
import warnings
from datetime import date

import numpy as np

from kcnn.data.options import FileOptions
from kcnn.data.tables import Table
from kcnn.errors import DataError

DAY = 86_400
_SPREADSHEET_EPOCH = 25_569  # the serial number of 1970-01-01

_TIME_NAME = re.compile(
    r"date|year|month|day|week|period|datetime|ds|millis|(milli)?seconds([ _]elapsed)?"
    r"|(t|time|time[ _]?stamp|(elapsed|unix|epoch)([ _]?time)?)"
    r"([ _(\[/]+([mµun]?s|sec|(milli)?seconds|min|minutes|h|hours)[)\]]?)?",
    re.IGNORECASE,
)
_DATE = re.compile(
    r"\d{1,4}([-/.])\w{1,9}\1\d{1,4}(?!\d)|\d{4}[-/]\d\d?$|\d\d?[-/]\d{4}$|\d\d?:\d\d|\d{4}-?Q\d$"
    r"|.*\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b\W+\d",
    re.IGNORECASE,
)
# Spellings that pandas does not guess.
_FORMATS = ["%b-%y", "%b %y", "%b-%Y", "%b %Y", "%B %Y", "%m/%Y", "%d-%b-%y", "%d %b %y", "%H:%M"]
_FORMATS += ["%H:%M:%S", "%H:%M:%S.%f"]
_FORMATS += [
    f"{day}{clock}"
    for day in ("%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%m-%y", "%m-%d-%y")
    for clock in ("", " %H:%M", " %H:%M:%S")
]
_SEASONS = {(1, 1): 7, (7, 7): 52, (28, 31): 12, (89, 92): 4}  # by the days in one step


def find_time_column(table: Table, options: FileOptions) -> str | None:
    if options.time:
        return table.find(options.time)
    others = {name.casefold() for name in (*(options.ignore or ()), *(options.target or ()))}
    names = [name for name in table.columns if name.casefold() not in others]
    for name in names:
        cells = table.columns[name][:20].to_pylist()
        if not table.is_numeric(name) and sum(bool(_DATE.match(c)) for c in cells) > len(cells) / 2:
            return name
    return next((n for n in names if _TIME_NAME.fullmatch(n) and table.is_numeric(n)), None)


def read_times(table: Table, name: str, spelling: str | None) -> tuple[np.ndarray, bool]:
    """A number for each row that orders it, and whether those are seconds of a calendar."""
    numbers = table.parsed[name]
    if spelling is None and table.is_numeric(name):
        if np.isnan(numbers).any():
            raise DataError(f"{table.explain(int(np.isnan(numbers).argmax()), name)}.")
        if name.lower() == "date" and 10_000 < numbers.min() <= numbers.max() < 80_000:
            return ((numbers - _SPREADSHEET_EPOCH) * DAY).round(), True
        if not all(re.fullmatch(r"(19|20)\d\d[01]\d([0-3]\d)?", c) for c in table.text(name)):
            return numbers, False
        spelling = "%Y%m%d" if numbers[0] > 1e6 else "%Y%m"
    texts = table.text(name)
    spellings = [spelling] if spelling else _list_spellings(texts[0])
    readings = {each: _parse(texts, each) for each in spellings}
    complete = {each: times for each, times in readings.items() if not np.isnan(times).any()}
    if not complete:
        row = int(min(map(np.isnan, readings.values()), key=np.sum).argmax())
        raise DataError(
            f"{table.locate(row)} has {texts[row]!r} in column {name!r}, which is not a date like "
            "the others. Correct or remove it, or set data.date_format, such as %d/%m/%Y."
        )
    (first, times), *others = sorted(
        complete.items(), key=lambda each: _measure_unevenness(each[1])
    )
    for other, rival in others:
        if not np.array_equal(times, rival):
            if _measure_unevenness(rival) < 2 * _measure_unevenness(times):
                row = int(np.argmax(times != rival))
                raise DataError(
                    f"{table.locate(row)} has {texts[row]!r}, which could be read two ways. "
                    f"Set data.date_format to {first!r} or {other!r}."
                )
            table.notes.append(f"Dates are read as {first}, which spaces them evenly.")
            break
    return times, True


def find_season(seconds: np.ndarray) -> int | None:
    """The steps in a day, a week or a year, for rows that are evenly spaced."""
    steps = np.diff(seconds)
    steps = steps[steps > 0]
    if not len(steps):
        return None
    step = float(np.median(steps))
    if step == DAY and np.is_busday((seconds // DAY).astype(int).astype("datetime64[D]")).all():
        return 5
    if (np.abs(steps / step - 1) > 0.15).mean() > 0.01:
        return None
    if step < DAY:
        return round(DAY / step) if DAY % step == 0 else None
    return next((n for (low, high), n in _SEASONS.items() if low <= step / DAY <= high), None)


def _measure_unevenness(times: np.ndarray) -> float:
    steps = np.diff(np.unique(times))
    return float(steps.max() / steps.min()) if len(steps) else 1


def _list_spellings(example: str) -> list[str]:
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    if re.match(r"\d{4}-?Q", example):
        return ["mixed"]
    if re.match(r"\d{4}-\d\d", example):
        return ["ISO8601"]
    with warnings.catch_warnings(action="ignore"):
        orders = (False,) if re.match(r"\d{4}", example) else (False, True)
        guesses = [guess_datetime_format(example, dayfirst=order) for order in orders]
    fitting = (f for f in _FORMATS if pd.notna(pd.to_datetime(example, format=f, errors="coerce")))
    return list(dict.fromkeys([*filter(None, guesses), *fitting])) or ["ISO8601"]


def _parse(texts: np.ndarray, spelling: str) -> np.ndarray:
    import pandas as pd

    try:
        stamps = pd.to_datetime(pd.Series(texts), format=spelling, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise DataError(f"Cannot read dates as {spelling!r}: {error}") from None
    if "%y" in spelling and (stamps.dt.year > date.today().year + 10).any():
        stamps = stamps.where(stamps.dt.year < 2000, stamps - pd.DateOffset(years=100))
    return np.asarray((stamps - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), float)
