"""Ways to hold rows out. Each returns (kept, held), both in their original order."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from kcnn.errors import DataError

Cut = tuple[np.ndarray, np.ndarray]

_GROUP_DRAWS = 64


class Cutter(Protocol):
    def cut(self, rows: np.ndarray, count: int) -> Cut: ...

    def fold(self, rows: np.ndarray, folds: int, fold: int) -> Cut: ...


@dataclass
class Stratified:
    """Each stratum keeps its share, and exact duplicates stay together."""

    strata: np.ndarray
    digests: np.ndarray
    random: np.random.Generator

    def cut(self, rows: np.ndarray, count: int) -> Cut:
        units, strata, sizes = self._find_units(rows)
        totals = np.bincount(strata, sizes)
        # Balanced accuracy and AUC need every class, so a rare one gets a place regardless.
        quotas = np.maximum(apportion(totals, count), count >= np.count_nonzero(totals))
        held = np.zeros(len(sizes), bool)
        for members in self._shuffle_by_stratum(strata):
            room = quotas[strata[members[0]]]
            fitting = members[sizes[members] <= max(room, sizes[members].min())]
            reached = np.cumsum(sizes[fitting]) - sizes[fitting] / 2
            taken = max(np.count_nonzero(reached <= room), room > 0)
            held[fitting[: min(taken, len(members) - 1)]] = True
        return rows[~held[units]], rows[held[units]]

    def fold(self, rows: np.ndarray, folds: int, fold: int) -> Cut:
        units, strata, _ = self._find_units(rows)
        held = np.zeros(len(strata), bool)
        held[np.concatenate(self._shuffle_by_stratum(strata))[fold::folds]] = True
        return rows[~held[units]], rows[held[units]]

    def sample(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Exactly `count` rows, with one of each stratum if they fit."""
        strata = self.strata[rows]
        totals = np.bincount(strata)
        first = (totals > 0) * (count >= np.count_nonzero(totals))
        quotas = apportion(totals, count)
        if (quotas < first).any():
            quotas = first + apportion(totals - first, count - first.sum())
        chosen = [each[: quotas[strata[each[0]]]] for each in self._shuffle_by_stratum(strata)]
        return rows[np.sort(np.concatenate(chosen))]

    def _find_units(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's set of duplicates, and each set's stratum and size."""
        _, first, inverse = np.unique(self.digests[rows], return_index=True, return_inverse=True)
        # Numbered by position, not by digest, so that reading at another size splits alike.
        first, units = np.unique(first[inverse], return_inverse=True)
        return units, self.strata[rows[first]], np.bincount(units)

    def _shuffle_by_stratum(self, strata: np.ndarray) -> list[np.ndarray]:
        order = self.random.permutation(len(strata))
        order = order[np.argsort(strata[order], kind="stable")]
        return np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)


@dataclass
class Grouped:
    """Whole groups are held out: of some random draws, the nearest to each stratum's share."""

    strata: np.ndarray
    groups: np.ndarray
    random: np.random.Generator

    def cut(self, rows: np.ndarray, count: int, groups_kept: int = 1) -> Cut:
        groups = np.unique(self.groups[rows], return_inverse=True)[1]
        strata = np.unique(self.strata[rows], return_inverse=True)[1]
        sizes, totals = np.bincount(groups), np.bincount(strata)
        if len(sizes) <= groups_kept:
            raise DataError(
                "There are too few groups to give each split its own. Use fewer folds, set "
                "data.validation=0 or data.test=0, or leave data.group out."
            )

        def draw() -> np.ndarray:
            order = self.random.permutation(len(sizes))[: len(sizes) - groups_kept]
            last = np.abs(np.cumsum(sizes[order]) - count).argmin()
            return np.isin(groups, order[: last + 1], kind="table")

        def measure(held: np.ndarray) -> tuple[int, float]:
            shares = np.bincount(strata[held], minlength=len(totals)) / totals
            return int((shares == 1).sum()), float(np.square(shares - count / len(rows)).sum())

        held = min((draw() for _ in range(_GROUP_DRAWS)), key=measure)
        return rows[~held], rows[held]

    def fold(self, rows: np.ndarray, folds: int, fold: int) -> Cut:
        rest = held = rows
        for left in range(folds, folds - fold - 1, -1):
            rest, held = self.cut(rest, len(rest) // left, left - 1) if left > 1 else (rest, rest)
        return np.setdiff1d(rows, held), held


@dataclass
class ByTime:
    """The latest windows are held out, and those that would reach across the cut are unused."""

    overlap: int

    def cut(self, rows: np.ndarray, count: int) -> Cut:
        held = rows[-count:]
        return rows[rows < held[0] - self.overlap], held

    def fold(self, rows: np.ndarray, folds: int, fold: int) -> Cut:
        """Trains on all that comes before the fold, and never on what follows."""
        count = max(1, self.count_free(rows, cuts=1) // (folds + 1))
        return self.cut(rows[: max(1, len(rows) - (folds - fold - 1) * count)], count)

    def count_free(self, rows: np.ndarray, cuts: int) -> int:
        """About how many windows remain after so many cuts."""
        lost = int(np.count_nonzero(rows <= rows[0] + self.overlap)) - 1
        return max(0, len(rows) - cuts * lost)


@dataclass
class ByTimeInClass(ByTime):
    """The same within each class, for a table that was recorded one class after another."""

    classes: np.ndarray

    def cut(self, rows: np.ndarray, count: int) -> Cut:
        members = self._list_members(rows)
        quotas = np.maximum(apportion(np.array([len(each) for each in members]), count), 1)
        held = [each[-quota:] for each, quota in zip(members, quotas, strict=True)]
        return self._keep_clear(rows, np.concatenate(held))

    def fold(self, rows: np.ndarray, folds: int, fold: int) -> Cut:
        cuts = [ByTime(self.overlap).fold(each, folds, fold) for each in self._list_members(rows)]
        return self._keep_clear(*map(np.concatenate, zip(*cuts, strict=True)))

    def count_free(self, rows: np.ndarray, cuts: int) -> int:
        return sum(ByTime(self.overlap).count_free(each, cuts) for each in self._list_members(rows))

    def _list_members(self, rows: np.ndarray) -> list[np.ndarray]:
        return [rows[self.classes[rows] == each] for each in np.unique(self.classes[rows])]

    def _keep_clear(self, rows: np.ndarray, held: np.ndarray) -> Cut:
        """The next class's first windows follow this one's last, so both sides must be clear."""
        rows, held = np.sort(rows), np.sort(held)
        first = np.searchsorted(held, rows - self.overlap)
        return rows[first == np.searchsorted(held, rows + self.overlap, "right")], held


def apportion(totals: np.ndarray, count: int) -> np.ndarray:
    """Whole shares of `count` in proportion to `totals`, by largest remainder."""
    exact = totals * count / max(totals.sum(), 1)
    shares = np.floor(exact).astype(int)
    shares[np.argsort(shares - exact, kind="stable")[: count - shares.sum()]] += 1
    return shares
