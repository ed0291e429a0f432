import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets and format samples, which the project does not hold."""
    folder = os.environ.get("KCNN_TEST_DATA")
    if not folder:
        pytest.skip("KCNN_TEST_DATA is not set")
    return Path(folder)
