"""Sets a process up for TensorFlow, which reads most of its settings once, as it is imported."""

import gc
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType


def prepare(threads: int | None = None) -> None:
    """Imports TensorFlow, quietly and at its fastest. The user's own settings win."""
    if threads:  # read at the first operation, so these still count after the import
        for name in "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS":
            os.environ[name] = str(threads)
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    # TensorFlow leaves oneDNN off on processors without AVX-512, where it is faster too.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "0":
        with muted():  # the first notices come before the log level is read
            load("tensorflow")


def load(name: str) -> ModuleType:
    """Imports a large module. Garbage collection would add a fifth to the time, and find none."""
    if name in sys.modules or not gc.isenabled():
        return importlib.import_module(name)
    gc.disable()
    try:
        return importlib.import_module(name)
    except AttributeError as error:  # `from kcnn import X` would report only that X is missing
        raise ImportError(f"{name} cannot be imported: {error}") from error
    finally:
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # which files them in the oldest generation
        gc.enable()


@contextmanager
def muted(descriptor: int = 2) -> Iterator[None]:
    """Discards what compiled libraries write to standard error, or to another descriptor."""
    original = os.dup(descriptor)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), descriptor)
        yield
    finally:
        os.dup2(original, descriptor)
        os.close(original)


@contextmanager
def sparing_old_objects() -> Iterator[None]:
    """The garbage collector takes up to half a second over the libraries' objects, each time."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def has_fast_bfloat16() -> bool:
    """Without both oneDNN and these instructions, bfloat16 is several times slower than float32."""
    cpu = Path("/proc/cpuinfo")
    flags = cpu.read_text().split() if cpu.exists() else []
    native = "avx512_bf16" in flags or "amx_bf16" in flags
    return native and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
