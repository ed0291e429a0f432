from tests.runs.stores import store  # noqa: F401
