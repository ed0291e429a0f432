"""Writes a run's model in another format, and keeps the file only if it gives the same answers."""

import io
import json
import logging
import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import asdict, dataclass
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import keras
from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.text import Text

from kcnn import runtime
from kcnn.console import Result, make_table
from kcnn.data.reading import Reading
from kcnn.errors import DataError, suggest
from kcnn.experiment import stored
from kcnn.models.saved import ModelCard, open_model
from kcnn.serving import litert
from kcnn.serving.checks import Int8Cost, compare, draw, find_samples
from kcnn.serving.formats import FORMATS
from kcnn.serving.scripts import compose_script, name_script
from kcnn.serving.tracing import ExportError

_IN_A_SAVED_MODEL = {"assets", "fingerprint.pb", "saved_model.pb", "variables"}


@dataclass(frozen=True, repr=False)
class Export(Result):
    run_id: str
    format: str
    path: Path
    card: Path  # the class names and the description of the input
    script: Path | None  # answers for raw inputs without kcnn; none for a Keras file
    size: int  # in bytes
    difference: float  # the largest between the model's answers and the float32 file's
    compared_on: str  # "data", or "noise" where the run's data is not at hand
    int8: Int8Cost | None

    def as_dict(self) -> dict[str, Any]:
        return {name: str(v) if isinstance(v, Path) else v for name, v in asdict(self).items()}

    def __rich__(self) -> RenderableType:
        wrote = Text(f"Wrote {self.path} ({decimal(self.size)}) and {self.card}.")
        if self.script:
            wrote.append(f"\n{self.script} prepares raw inputs and runs it, without kcnn.")
        if not (cost := self.int8):
            inputs = "real samples" if self.compared_on == "data" else "random inputs"
            same = f"On {inputs} its answers are within {self.difference:.1g} of the model's."
            return Group(wrote, Text(same))
        rows = [
            (name, f"{before:.5g}", f"{cost.int8[name]:.5g}", f"{cost.int8[name] - before:+.2g}")
            for name, before in cost.float32.items()
        ]
        changed = "" if cost.changed is None else f"; {cost.changed:.2%} of them change class"
        scored = Text(f"Scored on {cost.samples:,} held-out samples{changed}.")
        return Group(wrote, make_table(["", "float32", "int8", "change"], rows), scored)


def export(
    run: Any,
    output: str | os.PathLike[str],
    *,
    format: str | None = None,
    int8: bool = False,
    data: Any = None,
) -> Export:
    """Writes a run's model to `output`, with its description and a script that runs it beside it.

    Args:
        format: "keras", "savedmodel", "onnx" or "litert". By default, what the suffix says.
        int8: For LiteRT: 8-bit weights and arithmetic, with the cost measured.
        data: Labelled samples to check and to calibrate on, in place of the run's own.
    """
    path = Path(output).expanduser()
    name = _choose_format(path, format, int8)
    card_path, script = Path(f"{path}.json"), name_script(path, name)
    _require_free(path, card_path, script)
    run = stored.find_run(run)
    model, card = open_model(run)
    real = find_samples(run, card, data, needed=int8)
    held_out = real.held_out if real and int8 else None
    if int8 and not held_out:
        raise DataError("int8 needs held-out samples to measure its cost. Name more with --data.")
    chosen, cost = FORMATS[name], None
    with _staging(path) as folder:
        draft = folder / f"model{chosen.suffix}"
        with _converting(f"Run {run.name} cannot be exported to {chosen.title}", card):
            chosen.write(model, draft)
            difference = compare(model, chosen.open(draft), card, real)
            if real and held_out:
                litert.quantise(model, draft, draw(real.calibration))
                trivial = stored.DataRecord.read(run).baselines.score(held_out, "test")
                cost = Int8Cost.measure(model, chosen.open(draft), held_out, trivial)
        size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        reading = Reading.parse(card.reading)
        code = compose_script(script, path, name, reading).encode() if script else b""
        described = {"format": name, "int8": cost and asdict(cost), **asdict(card)}
        described["reading"] = reading.model_dump(exclude={"seen"})
        described["script_sha256"] = sha256(code).hexdigest() if script else None
        (folder / "script").write_bytes(code)
        (folder / "card").write_text(json.dumps(described, indent=2))
        if path.is_dir() or (path.exists() and draft.is_dir()):
            path.replace(folder / "earlier")
        draft.replace(path)
        (folder / "card").replace(card_path)
        if script:
            (folder / "script").replace(script)
    compared_on = "data" if real else "noise"
    return Export(run.id, name, path, card_path, script, size, difference, compared_on, cost)


def _choose_format(path: Path, given: str | None, int8: bool) -> str:
    by_suffix = {each.suffix: name for name, each in FORMATS.items() if each.suffix}
    implied = by_suffix.get(path.suffix)
    if not (name := given or implied):
        raise ExportError(f"Give a format, or a path that ends in {', '.join(by_suffix)}.")
    if name not in FORMATS:
        raise ExportError(f"There is no format {name!r}. {suggest(name, FORMATS)}")
    chosen = FORMATS[name]
    if implied != name and (implied or name == "keras"):  # Keras loads no other suffix
        ending = f"ends in {chosen.suffix}" if chosen.suffix else "is a folder"
        raise ExportError(f"The path of a {chosen.title} export {ending}; got {path}.")
    if int8 and name != "litert":
        raise ExportError(f"int8 is for LiteRT alone; got the format {name}.")
    if not all(map(find_spec, chosen.modules)):
        raise ExportError(f"{chosen.title} needs the export extra: pip install 'kcnn[export]'")
    return name


def _require_free(path: Path, card_path: Path, script: Path | None) -> None:
    """Only an earlier export is replaced, and its script only if nobody has edited it."""
    ours, written = False, None
    with suppress(OSError, KeyError, TypeError, ValueError):
        card = json.loads(card_path.read_bytes())
        ours, written = card["format"] in FORMATS and "run_id" in card, card["script_sha256"]
    with suppress(OSError):  # writing will say what is wrong
        free = {path: ours, card_path: ours}
        if path.is_dir():
            names = {entry.name for entry in path.iterdir()}
            free[path] = not names or (ours and names <= _IN_A_SAVED_MODEL)
        if script:
            free[script] = script.is_file() and sha256(script.read_bytes()).hexdigest() == written
        if taken := [each for each in free if each.exists() and not free[each]]:
            raise ExportError(
                f"{taken[0]} exists, and is not just an earlier export. Remove it, or choose "
                "another path."
            )


@contextmanager
def _staging(path: Path) -> Iterator[Path]:
    """A folder on the same disk, so that the finished file can be renamed into place."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".kcnn-", dir=path.parent) as folder:
            yield Path(folder)
    except OSError as error:
        raise ExportError(f"Cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def _converting(refusal: str, card: ModelCard) -> Iterator[None]:
    """The converters talk at length, from Python and from C++, and raise anything."""
    log = logging.getLogger("tensorflow")  # in a notebook it holds on to the cell's output
    was_disabled, log.disabled = log.disabled, True
    try:
        with (
            runtime.muted(1),
            runtime.muted(2),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
            keras.saving.custom_object_scope(card.find_classes()),
        ):
            yield
    except OSError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise ExportError(f"{refusal}: {cause:.500}. Nothing was written.") from error
    finally:
        log.disabled = was_disabled
