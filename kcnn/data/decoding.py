"""Runs a decoder over many files: in order, in bounded memory, and on threads where that pays."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from math import prod
from os import cpu_count
from time import thread_time

import numpy as np

from kcnn.data.reading import Reading

Batch = tuple[np.ndarray, dict[int, str]]  # samples, and why some rows of all hold none

# Below this a file's time is mostly Python's own, and threads only fight for its lock.
_SECONDS_WORTH_A_THREAD = 4e-4
_MOST_THREADS = 16


class Unreadable(Exception):
    """Completes a sentence that starts with the file's name."""


class RicherFile(Exception):
    """A file holds colour or depth that those sampled for the plan did not."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading


def decode_files(
    files: Sequence[str], decode: Callable[[str], np.ndarray], reading: Reading, root: str = ""
) -> Iterator[Batch]:
    size = int(np.clip((1 << 20) // prod(reading.shape), 1, 64))

    def run(start: int) -> Batch:
        names = files[start : start + size]
        samples, failures = np.zeros((len(names), *reading.shape), reading.dtype), {}
        for row, name in enumerate(names):
            try:
                samples[row] = decode(root + name)
            except (RicherFile, MemoryError):
                raise
            except Unreadable as error:
                failures[start + row] = str(error)
            except Exception as error:  # a damaged file can raise nearly anything in a codec
                reason = getattr(error, "strerror", None) or error
                failures[start + row] = f"cannot be read ({reason})"
        return samples, failures

    starts = iter(range(0, len(files), size))
    for start in starts:
        began = thread_time()
        batch = run(start)
        slow = thread_time() - began > size * _SECONDS_WORTH_A_THREAD
        yield batch
        if slow and start:  # the first batch also pays for imports
            yield from _run_on_threads(run, starts)


def _run_on_threads(run: Callable[[int], Batch], starts: Iterator[int]) -> Iterator[Batch]:
    threads = min(cpu_count() or 1, _MOST_THREADS)
    pending: deque[Future[Batch]] = deque()
    executor = ThreadPoolExecutor(threads)
    try:
        for start in starts:
            pending.append(executor.submit(run, start))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
