"""What a user can get wrong. The command line prints these as one message, with exit code 2."""

import os
import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class KcnnError(Exception):
    """A problem that the user can fix; the message says how."""

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows in place of a dozen of kcnn's frames."""
        return [f"{trace_own_code(self)}{type(self).__name__}: {self}"]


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


def trace_own_code(error: BaseException) -> str:
    """The lines of the user's own code that led to an error or to its causes; "" if none did."""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if _is_own(each.filename)]
    deeper = trace_own_code(error.__cause__) if error.__cause__ else ""
    return "".join(traceback.format_list(frames)) + deeper


def _is_own(filename: str) -> bool:
    file, python, kcnn = Path(filename), Path(os.__file__).parent, Path(__file__).parent
    installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    # Frozen modules are called <frozen os>, and compiled ones have relative names.
    return file.is_absolute() and not (installed or {python, kcnn} & set(file.parents))
