"""Whether the process that writes a run still lives.

Each writer holds a file lock, which the system releases however the process ends. Other
machines cannot see that lock, so a run on a server can also keep a pulse.
"""

import atexit
import hashlib
import platform
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from kcnn.errors import StoreError
from kcnn.runs.active import ActiveRun
from kcnn.runs.names import PULSE_TAG
from kcnn.runs.record import Run

PULSE_SECONDS = 15.0
SILENCE_SECONDS = 60.0  # without a pulse, after which the process counts as dead


def _this_account() -> str:
    return hashlib.sha256(f"{Path.home()}@{platform.node()}".encode()).hexdigest()[:16]


@cache
def sign(lock_folder: Path) -> str:
    """This process's signature, valid until it ends."""
    lock_folder.mkdir(parents=True, exist_ok=True)
    token = uuid.uuid4().hex
    lock = FileLock(lock_folder / token, thread_local=False)
    lock.acquire()
    atexit.register(_resign, lock)
    return f"{token} {_this_account()}"


def _resign(lock: FileLock) -> None:
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)


def has_ended(signature: str, lock_folder: Path, *, shared: bool) -> bool:
    """False when in doubt: another machine's locks show only in a `shared` folder."""
    token, _, account = signature.partition(" ")
    if not token.isalnum() or not (shared or account == _this_account()):
        return False
    if not (lock_folder / token).exists():
        return True
    try:
        with FileLock(lock_folder / token, blocking=False):
            return True
    except (Timeout, OSError):
        return False


@contextmanager
def pulsing(run: ActiveRun) -> Iterator[None]:
    done = threading.Event()

    def beat() -> None:
        with suppress(StoreError):  # the run's next write will say so
            run.set_tags({PULSE_TAG: round(time.time())})

    def repeat() -> None:
        while not done.wait(PULSE_SECONDS):
            beat()

    beat()
    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def has_pulse(run: Run) -> bool:
    silence = time.time() - float(run.tags.get(PULSE_TAG, 0))
    return run.status == "RUNNING" and silence < SILENCE_SECONDS
