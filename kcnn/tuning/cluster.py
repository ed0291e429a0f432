"""Workers of a Dask cluster. They need kcnn installed, but no shared folder and no MLflow."""

import uuid
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import replace
from importlib import metadata
from typing import Any

import numpy as np
from distributed import Client

from kcnn.console import note
from kcnn.data.dataset import Dataset
from kcnn.errors import KcnnError
from kcnn.runtime import prepare
from kcnn.tuning.workers import Workers

_SCATTER_ATTEMPTS = 3


class _ClusterWorker(Executor):
    """Prefers one worker. If that dies, Dask gives the task to another."""

    def __init__(self, client: Client, address: str, threads: int) -> None:
        self._dask = client.get_executor(workers=[address], allow_other_workers=True, pure=False)
        self._threads = threads

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:  # type: ignore[override]
        return self._dask.submit(_call, self._threads, function, *arguments)


def _call(threads: int, function: Callable[..., Any], *arguments: Any) -> Any:
    prepare(threads)
    return function(*arguments)


class ClusterWorkers(Workers):
    def __init__(self, scheduler: str, count: int | None) -> None:
        try:
            # As the default client it would take over the user's own Dask work in a notebook.
            self._client = Client(scheduler, set_as_default=False)
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise KcnnError(f"The Dask scheduler at {scheduler} cannot be used: {error}") from None
        self._scheduler = scheduler
        self._count = count
        self._executors: dict[str, Executor] = {}
        self._shared: dict[tuple[str, bool], Any] = {}

    def executors(self) -> list[Executor]:
        """Asks each time, because workers come and go."""
        try:
            if not (addresses := self._client.nthreads()):
                note(f"Waiting for a worker to join {self._scheduler}...")
                self._client.wait_for_workers(1)
                addresses = self._client.nthreads()
        except Exception as error:
            raise KcnnError(
                f"The Dask scheduler at {self._scheduler} has gone: {error}. "
                "Once it is back, the same command goes on from here."
            ) from None
        chosen = sorted(addresses)[: self._count]
        if new := [address for address in chosen if address not in self._executors]:
            self._check_versions(new)
        self._executors = {
            address: self._executors.get(address)
            or _ClusterWorker(self._client, address, addresses[address])
            for address in chosen
        }
        return list(self._executors.values())

    def _check_versions(self, addresses: list[str]) -> None:
        own = metadata.version("kcnn")
        found = self._client.run(metadata.version, "kcnn", workers=addresses, on_error="return")
        for address, version in found.items():
            if version != own and not isinstance(version, OSError):  # or it has just left
                raise KcnnError(
                    f"The worker {address} needs kcnn {own}, as here; it has: {version}"
                )

    def share(self, dataset: Dataset, *, with_test: bool) -> object:
        key = dataset.fingerprint, with_test
        if key not in self._shared or self._shared[key].status != "finished":  # lost with a worker
            parts = {"train": dataset.train, "validation": dataset.validation}
            parts["test"] = dataset.test if with_test else None
            own_rows: dict[str, Any] = {
                name: split and replace(split, samples=split.x, rows=np.arange(len(split)))
                for name, split in parts.items()
            }
            self._shared[key] = self._scatter(replace(dataset, **own_rows))
        return self._shared[key]

    def _scatter(self, dataset: Dataset) -> Any:
        for _ in range(_SCATTER_ATTEMPTS):
            name = f"data-{uuid.uuid4().hex}"
            try:
                return self._client.scatter({name: dataset}, broadcast=True)[name]
            except Exception as error:  # of any kind, if a worker leaves meanwhile
                cause = repr(error)
                self.executors()  # waits for a worker, or says that the scheduler has gone
        raise KcnnError(f"The data cannot be sent to the workers, which must each hold it: {cause}")

    def close(self) -> None:
        self._client.close()  # Dask then forgets the tasks and the data
