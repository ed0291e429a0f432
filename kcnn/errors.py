"""What a user can get wrong. The command line prints these as one message, with exit code 2."""

from collections.abc import Iterable
from difflib import get_close_matches


class KcnnError(Exception):
    """A problem that the user can fix; the message says how."""


class RecipeError(KcnnError):
    """An option is unknown, out of range or at odds with another, or with the data."""


class DataError(KcnnError):
    """The data cannot be read, or cannot be used as it is."""


class StoreError(KcnnError):
    """A run cannot be found, or the MLflow store cannot be read or written."""


class DivergedError(KcnnError):
    """The loss or the weights stopped being finite."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown ...": the nearest known name, or else all of them."""
    names = sorted(known)
    if nearest := get_close_matches(word, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}."
