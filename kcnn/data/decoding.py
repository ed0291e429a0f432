"""Runs a decoder over many files: in order, in bounded memory, and on all cores."""

import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from math import prod
from time import thread_time
from typing import Any

import numpy as np

from kcnn.data.reading import Reading
from kcnn.errors import DataError

Batch = tuple[np.ndarray, dict[int, str]]  # samples, and why some rows of all hold none

SECONDS_WORTH_A_HELPER = 0.8  # about twice what one takes to start
_MOST_HELPERS = 15
_QUEUED = 3  # batches for each helper, so that it never waits for this process


class Unreadable(Exception):
    """Completes a sentence that starts with the file's name."""


class RicherFile(Exception):
    """A file holds colour or depth that those sampled for the plan did not."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self.reading = reading


@dataclass(frozen=True)
class _Job:
    decode: Callable[[str], np.ndarray]
    reading: Reading
    root: str

    def run(self, start: int, names: Sequence[str]) -> Batch:
        samples, failures = np.zeros((len(names), *self.reading.shape), self.reading.dtype), {}
        for row, name in enumerate(names):
            try:
                samples[row] = self.decode(self.root + name)
            except (RicherFile, MemoryError):
                raise
            except Unreadable as error:
                failures[start + row] = str(error)
            except Exception as error:  # a damaged file can raise nearly anything in a codec
                reason = getattr(error, "strerror", None) or error
                failures[start + row] = f"cannot be read ({reason})"
        return samples, failures


class _Helper:
    """A fresh interpreter at the end of a pipe.

    On small files, threads only fight for Python's lock. A fork is unsafe beside TensorFlow, and
    multiprocessing's spawn would run the user's script again.
    """

    def __init__(self, job: _Job) -> None:
        self.process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        )
        self.courier = ThreadPoolExecutor(1)
        self.started = self.courier.submit(self._ask, job)
        self.recent: deque[Future[Batch]] = deque(maxlen=_QUEUED)

    @property
    def has_room(self) -> bool:
        ready = self.started.done() and not self.started.exception()
        return ready and (len(self.recent) < _QUEUED or self.recent[0].done())

    def submit(self, start: int, names: Sequence[str]) -> Future[Batch]:
        self.recent.append(self.courier.submit(self._run, start, names))
        return self.recent[-1]

    def close(self) -> None:
        self.process.kill()
        self.courier.shutdown(cancel_futures=True)
        with suppress(OSError), self.process:  # closes the pipes, and reaps it
            pass

    def _run(self, start: int, names: Sequence[str]) -> Batch:
        try:
            answer = self._ask((start, names))
        except (OSError, EOFError, pickle.UnpicklingError):
            raise DataError(f"The decoder crashed between {names[0]} and {names[-1]}.") from None
        if isinstance(answer, RicherFile):
            raise answer
        return answer

    def _ask(self, message: object) -> Any:
        pickle.dump(message, self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)


def serve() -> None:
    """A helper's whole life; it ends with its parent's pipe."""
    job, answer = pickle.load(sys.stdin.buffer), None
    while True:
        pickle.dump(answer, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
        sys.stdout.buffer.flush()
        try:
            answer = job.run(*pickle.load(sys.stdin.buffer))
        except RicherFile as richer:
            answer = richer


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def decode_files(
    files: Sequence[str], decode: Callable[[str], np.ndarray], reading: Reading, root: str = ""
) -> Iterator[Batch]:
    job = _Job(decode, reading, root)
    helpers: list[_Helper] = []
    pending: deque[Future[Batch]] = deque()
    start, size, largest = 0, 4, int(np.clip((1 << 20) // prod(reading.shape), 1, 256))
    with ExitStack() as stack:
        while names := files[start : start + min(size, largest)]:
            if helper := next((each for each in helpers if each.has_room), None):
                pending.append(helper.submit(start, names))
            else:
                began = thread_time()
                pending.append(Future())
                pending[-1].set_result(job.run(start, names))
                seconds = max(thread_time() - began, 1e-4) / len(names)
                size = max(1, int(0.02 / seconds))
                worth = seconds * (len(files) - start) / SECONDS_WORTH_A_HELPER
                # The first batch also pays for imports, so it says little.
                while start and len(helpers) < min(int(worth), count_cores() - 1, _MOST_HELPERS):
                    helpers.append(stack.enter_context(closing(_Helper(job))))
            start += len(names)
            while pending and (pending[0].done() or len(pending) > 3 * _QUEUED * len(helpers)):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
