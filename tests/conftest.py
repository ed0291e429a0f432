import os
from pathlib import Path

import pytest
from hypothesis import settings

# As kcnn sets it, before any test imports Keras.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets and format samples, which the project does not hold."""
    folder = os.environ.get("KCNN_TEST_DATA")
    if not folder:
        pytest.skip("KCNN_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["KCNN_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("MLFLOW_TRACKING_URI", None)
