"""The command line: each command parses, calls one public function, and returns its result."""

from kcnn.cli.app import main, run

__all__ = ["main", "run"]
