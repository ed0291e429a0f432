"""Runs a command: its result goes to standard output, and all else to standard error."""

import atexit
import gc
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, CycloptsError, Parameter
from rich.text import Text

from kcnn.cli import reporting, searching, shipping, training
from kcnn.console import Result, note, open_console
from kcnn.errors import KcnnError, trace_own_code

if TYPE_CHECKING:
    from kcnn.experiment import Recipe

_COMMANDS: tuple[Callable[..., Any], ...] = (
    training.train,
    searching.search,
    searching.study,
    searching.compare,
    training.describe,
    shipping.evaluate,
    reporting.report,
    shipping.predict,
    shipping.export,
    shipping.serve,
    searching.ui,
    training.recipes,
)
_TAKE_A_TARGET = ("train", "search", "study", "describe")


def run(arguments: Sequence[str] | None = None, recipe: "Recipe | None" = None) -> None:
    """Exits with 2 on a user's mistake, and with 130 on Ctrl-C."""
    atexit.register(gc.freeze)  # or Python spends a second on TensorFlow's objects as it leaves
    try:
        build_app(recipe).meta(arguments)
    except CycloptsError:
        sys.exit(2)
    except KcnnError as error:
        trace = trace_own_code(error)
        note(f"In your code:\n{trace}Error: {error}" if trace else f"Error: {error}")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def main(recipe: "Recipe") -> None:
    """Gives a recipe's file the command line: `python recipe.py search --trials 20`."""
    arguments = sys.argv[1:]
    commands = [command.__name__ for command in _COMMANDS]
    if not arguments or arguments[0] not in (*commands, "-h", "--help"):
        arguments.insert(0, "train")
    if arguments[0] in _TAKE_A_TARGET:
        arguments.insert(1, sys.argv[0])
    run(arguments, recipe.override({"name": recipe.name or Path(sys.argv[0]).stem}))


def build_app(recipe: "Recipe | None") -> App:
    app = App(
        name="kcnn",
        help="Find the convolutional network that works best on your data.",
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for position, command in enumerate(_COMMANDS):
        app.command(command, sort_key=position)

    @app.meta.default
    def launch(
        *tokens: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
        as_json: Annotated[bool, Parameter(name="--json", help="Print one JSON object.")] = False,
        code: Annotated[
            list[Path] | None, Parameter(help="A Python file with your own layers, to import.")
        ] = None,
    ) -> None:
        command, bound, unparsed = app.parse_args(tokens)
        if command not in _COMMANDS:  # help, or the version
            command(*bound.args, **bound.kwargs)
            return
        if as_json and (layout := bound.arguments.get("format")) in ("csv", "markdown"):
            raise KcnnError(f"Choose --json or --format {layout}, not both.")
        if recipe and "target" in bound.arguments:
            bound.arguments["target"] = recipe
        if "as_json" in unparsed:  # a command that streams writes its own JSON
            bound.arguments["as_json"] = as_json
        with redirect_stdout(sys.stderr):  # the user's own code may print
            _import_code(code or [])
            result = command(*bound.args, **bound.kwargs)
        _print(result, as_json)

    return app


def _import_code(files: list[Path]) -> None:
    if files:
        from kcnn import runtime
        from kcnn.config.code import import_file

        runtime.prepare()
        for file in files:
            import_file(file)


def _print(result: Any, as_json: bool) -> None:
    if isinstance(result, Iterator):
        sys.stdout.writelines(result)
    elif not isinstance(result, Result):
        print(result or "", end="")
    elif as_json:
        # JSON has no NaN or infinity: they become null.
        plain = json.loads(json.dumps(result.as_dict()), parse_constant=lambda _: None)
        print(json.dumps(plain))
    else:
        shown = result.__rich__()
        open_console().print(shown, soft_wrap=isinstance(shown, Text))
