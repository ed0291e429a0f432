"""What the coordinator asks of its workers, wherever they run."""

from abc import ABC, abstractmethod
from concurrent.futures import Executor
from contextlib import closing
from typing import TYPE_CHECKING

from kcnn.errors import RecipeError

if TYPE_CHECKING:
    from kcnn.data.dataset import Dataset


class Workers(ABC):
    @abstractmethod
    def executors(self) -> list[Executor]:
        """One for each worker, so that a trial can go where its steps are already traced.

        A future raises only if its worker was lost.
        """

    @abstractmethod
    def share(self, dataset: "Dataset", *, with_test: bool) -> object:
        """A small argument that reaches the worker as the data set, or as `MappedData`."""

    @abstractmethod
    def close(self) -> None: ...


def open_workers(count: int | None, scheduler: str | None) -> closing[Workers]:
    """Call this before importing Keras: local workers then import it at the same time."""
    if scheduler is None:
        from kcnn.tuning.processes import LocalWorkers

        return closing(LocalWorkers(count))
    try:
        from kcnn.tuning.cluster import ClusterWorkers
    except ModuleNotFoundError as error:
        raise RecipeError(f'--scheduler needs `pip install "kcnn[cluster]"` ({error}).') from None
    return closing(ClusterWorkers(scheduler, count))
