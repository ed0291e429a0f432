"""The .ts format of the UCR and UEA archives."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kcnn.data.limits import MAX_TABLE_BYTES, check_size
from kcnn.data.options import FileOptions
from kcnn.data.pool import Part, Pool, find_part
from kcnn.data.reading import Reading
from kcnn.data.series import OPTIONS, is_finite, pool_series
from kcnn.errors import DataError


@dataclass
class Case:
    place: str
    values: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # (steps, channels)
    label: str = ""
    fault: str = ""


def read_ts(file: Path) -> tuple[dict[str, list[str]], list[Case]]:
    """The header's words by lower-case key, and a case for each line of data."""
    header: dict[str, list[str]] = {}
    cases: list[Case] = []
    try:
        check_size(file, file.stat().st_size, MAX_TABLE_BYTES)
        with file.open(encoding="utf-8-sig", errors="replace") as lines:
            for number, line in enumerate(map(str.strip, lines), 1):
                if not line or line.startswith(("#", "%")):
                    continue
                if "@data" in header:
                    cases.append(_parse_case(Case(f"{file.name} line {number}"), line, header))
                elif line.startswith("@"):
                    key, *words = line.split()
                    header[key.lower()] = words
                else:
                    raise DataError(f"{file.name} line {number}: expected @data before any series.")
                if _is_set(header, "@timestamps"):
                    raise DataError(f"{file.name} has time stamps; kcnn reads values alone.")
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror}.") from None
    if not cases:
        raise DataError(f"{file.name} holds no series.")
    if shapes := [case.values.shape for case in cases if not case.fault]:
        length, channels = np.sort(shapes, axis=0)[len(shapes) // 2]
        for case in cases:
            steps, found = case.values.shape
            odd = found != channels or (steps != length and _is_set(header, "@equallength"))
            if odd and not case.fault:
                case.fault = f"has {steps} × {found} values, not {length} × {channels}"
    return header, cases


def pool_ts_files(files: list[Path], options: FileOptions, stored: Reading | None) -> Pool:
    if stored is None:
        options.allow_only(OPTIONS, ".ts files")
    cases, parts, declared = [], [], set()
    for file in files:
        header, found = read_ts(file)
        if not (_is_set(header, "@classlabel") or _is_set(header, "@targetlabel")):
            raise DataError(f"{file.name} has no labels: @classLabel is not true.")
        cases += found
        parts += [find_part(file.name) or Part.TRAIN] * len(found)
        declared.update(header.get("@classlabel", [])[1:])
    faults = {row: f"{case.place} {case.fault}" for row, case in enumerate(cases) if case.fault}
    pool = pool_series(
        [case.values for case in cases],
        np.array([case.label for case in cases], object),
        np.array(parts) if len(files) > 1 else None,
        faults,
        options,
        stored,
    )
    task = "regression" if _is_set(header, "@targetlabel") else "classification"
    pool.reading = pool.reading.override({"task": task})
    seen = {case.label.lower() for case in cases}
    for name in () if stored else sorted(declared):
        if name.lower() not in seen:
            pool.problems.append(f"the declared class {name!r} has no series")
    return pool


def _is_set(header: dict[str, list[str]], key: str) -> bool:
    return "".join(header.get(key, [])[:1]).lower() == "true"


def _parse_case(case: Case, line: str, header: dict[str, list[str]]) -> Case:
    channels = line.split(":")
    if _is_set(header, "@classlabel") or _is_set(header, "@targetlabel"):
        case.label = channels.pop().strip()
        classes = [name.lower() for name in header.get("@classlabel", [])[1:]]
        if not (channels and case.label):
            case.fault = "has no label"
        elif classes and case.label.lower() not in classes:
            case.fault = f"has the label {case.label!r:.40}, which the header does not declare"
    if len({channel.count(",") for channel in channels}) > 1:
        case.fault = "has channels of different lengths"
    if case.fault:
        return case
    try:
        case.values = np.array([each.replace("?", "nan").split(",") for each in channels], float).T
    except ValueError as error:
        case.fault = f"has a value that is not a number ({error!s:.80})"
    if not is_finite(case.values).all():
        case.fault = "has missing or infinite values"
    return case
