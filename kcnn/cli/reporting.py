"""The command that shows what was learned."""

from typing import Annotated

from cyclopts import Parameter

import kcnn
from kcnn.console import Result


def report(
    name: str,
    /,
    *,
    output: Annotated[str | None, Parameter(alias="-o")] = None,
    data: str | None = None,
    convolution: str | None = None,
) -> Result:
    """Write one HTML page about a run, a search, a study or an experiment.

    Args:
        name: A run's, search's or study's id, the start of it, or its name; or an experiment.
        output: The file to write. By default one in mlruns/reports.
        data: Labelled data to show the model on, in place of what the run held out.
        convolution: A layer's name, to add its sparse matrix and frequency response.
    """
    return kcnn.report(name, output, data=data, convolution=convolution)
