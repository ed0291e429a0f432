"""The commands that put a trained model to use."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import kcnn
from kcnn.cli.arguments import RunReference
from kcnn.console import Result

AsJson = Annotated[bool, Parameter(parse=False)]  # the --json that every command takes


def evaluate(
    run: RunReference,
    /,
    *,
    data: str | None = None,
    format: Literal["table", "csv"] = "table",
) -> Result | str:
    """Score a run's model, on its own held-out data or on new data.

    Args:
        data: Labelled data in any form that training reads. If it has a test split, only that.
    """
    evaluation = kcnn.evaluate(run, data=data)
    return evaluation.as_csv() if format == "csv" else evaluation


def predict(
    run: RunReference,
    /,
    *inputs: str,
    format: Literal["table", "csv"] = "table",
    as_json: AsJson = False,
) -> Iterator[str]:
    """Give a run's answers for new files, folders or tables.

    Args:
        inputs: In any form that training reads.
        format: CSV has every class's probability, and the table only the highest.
    """
    from kcnn.serving import TrainedModel, prediction, printing

    batches = TrainedModel(run).stream(list(inputs))
    if not sys.__stdout__ or not sys.__stdout__.isatty():  # on a terminal, the rows show progress
        batches = prediction.show_progress(batches)
    return printing.PRINTERS["json" if as_json else format](batches)


def export(
    run: RunReference,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    format: Literal["keras", "savedmodel", "onnx", "litert"] | None = None,
    int8: Annotated[bool, Parameter(name="--int8")] = False,
    data: str | None = None,
) -> Result:
    """Write a run's model in another format, and check that it gives the same answers.

    Args:
        output: The file, or a SavedModel's folder. Its description, and a script that runs it
            without kcnn, go beside it.
        format: By default, what the suffix says: .keras, .onnx or .tflite.
        int8: For LiteRT: 8-bit weights and arithmetic, with the cost in accuracy measured.
        data: Labelled samples to check and to calibrate on, in place of the run's own.
    """
    return kcnn.export(run, output, format=format, int8=int8, data=data)


def serve(run: RunReference, /, *, port: int | None = None) -> None:
    """Answer HTTP requests with a run's model, through MLflow's server, on this machine alone.

    Args:
        port: By default 5000, or any free one.
    """
    kcnn.serve(run, port=port)
