"""Workers on this machine: long-lived processes, reached by pipes and by no port."""

import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from kcnn.tuning.mapping import MappedData, SharedFiles
from kcnn.tuning.worker import send
from kcnn.tuning.workers import Workers

if TYPE_CHECKING:
    from kcnn.data.dataset import Dataset

CAN_FORK = sys.platform == "linux"
_WORKER_BYTES = 1200 << 20

Pipes = tuple[Any, Any]  # requests, replies


class Launcher:
    """Starts worker processes, and sees that none outlives the search."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._closed = False
        if CAN_FORK:
            self._start_nursery()

    def _run(self, function: str, **streams: Any) -> "subprocess.Popen[bytes]":
        paths = os.pathsep.join(filter(None, sys.path))
        environment = os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"}
        if environment.get("TF_CPP_MIN_LOG_LEVEL") == "1":  # set by importing TensorFlow
            del environment["TF_CPP_MIN_LOG_LEVEL"]
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import kcnn.tuning.worker as w; w.{function}()"],
            env=environment,
            start_new_session=True,  # Ctrl-C is the coordinator's to handle
            **streams,
        )
        self._processes = [*(each for each in self._processes if each.poll() is None), process]
        return process

    def _start_nursery(self) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:
            self._nursery = self._run("run_nursery", stdin=theirs, stdout=2)

    def launch(self) -> Pipes:
        with self._lock:
            if self._closed:
                raise BrokenPipeError
            if not CAN_FORK:
                pipe = subprocess.PIPE
                process = self._run("serve_standard_streams", stdin=pipe, stdout=pipe)
                return process.stdin, process.stdout
            if self._nursery.poll() is not None:
                self._control.close()
                self._start_nursery()
            (their_input, requests), (replies, their_output) = os.pipe(), os.pipe()
            pipes = os.fdopen(requests, "wb"), os.fdopen(replies, "rb")
            try:
                socket.send_fds(self._control, [b"w"], [their_input, their_output])
            finally:
                os.close(their_input)
                os.close(their_output)
            return pipes

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if CAN_FORK:
            self._control.close()  # the nursery ends its workers and then itself
            with suppress(subprocess.TimeoutExpired, psutil.Error):
                self._nursery.wait(5 if psutil.Process(self._nursery.pid).children() else 0)
        for process in self._processes:
            process.kill()
            process.wait()


class LocalWorker(Executor):
    """One process at a time; the next call after its death or retirement starts another."""

    def __init__(self, launcher: Launcher, threads: int, environment: dict[str, str]) -> None:
        self._launcher = launcher
        self._settings = threads, environment
        self._thread = ThreadPoolExecutor(1, "kcnn-worker")
        self._pipes: Pipes | None = None

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:  # type: ignore[override]
        return self._thread.submit(self._call, function, arguments)

    def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        retiring = True
        try:
            if self._pipes is None:
                self._pipes = self._launcher.launch()
                send(self._pipes[0], self._settings)
            send(self._pipes[0], (function, arguments))
            result, retiring = pickle.load(self._pipes[1])
            return result
        finally:
            if retiring:
                self._hang_up()

    def _hang_up(self) -> None:
        pipes, self._pipes = self._pipes, None
        for pipe in pipes or ():
            with suppress(OSError):
                pipe.close()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        if pipes := self._pipes:
            with suppress(OSError):
                pipes[0].close()  # ends the process, and so the call that waits for it
        self._thread.shutdown(wait)
        self._hang_up()


class LocalWorkers(Workers):
    def __init__(self, count: int | None) -> None:
        self._count = count
        self._launcher = Launcher()
        self._files = SharedFiles()
        self._workers: list[LocalWorker] = []
        self._shared: dict[tuple[str, bool], MappedData] = {}

    def executors(self) -> list[Executor]:
        if not self._workers:
            import joblib  # counts the cores that a container or a batch system really grants

            cores, gpus = joblib.cpu_count(only_physical_cores=True), _find_gpus()
            count = self._count or count_workers(cores, _find_free_memory(), len(gpus))
            for index in range(count):
                environment = {"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {}
                threads = max(1, cores // count)
                self._workers.append(LocalWorker(self._launcher, threads, environment))
        return list(self._workers)

    def share(self, dataset: "Dataset", *, with_test: bool) -> MappedData:
        key = dataset.fingerprint, with_test
        if key not in self._shared:
            self._shared[key] = self._files.map(
                dataset if with_test else replace(dataset, test=None)
            )
        return self._shared[key]

    def close(self) -> None:
        self._launcher.close()
        for worker in self._workers:
            worker.shutdown()
        self._files.close()


def count_workers(cores: int, free_bytes: int, gpus: int) -> int:
    """One for each GPU, or else for each core: two single threads outrun one pair of threads."""
    return max(1, min(gpus or cores, free_bytes // _WORKER_BYTES))


def _find_free_memory() -> int:
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container's limit
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, limit - psutil.Process().memory_info().rss)
    return free


def _find_gpus() -> list[str]:
    import tensorflow as tf

    count = len(tf.config.list_physical_devices("GPU"))  # takes none of their memory
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]
