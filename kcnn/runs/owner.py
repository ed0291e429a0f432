"""Whether the process that writes a run still lives.

Each writer holds a file lock, which the system releases however the process ends.
"""

import atexit
import hashlib
import platform
import uuid
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout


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
