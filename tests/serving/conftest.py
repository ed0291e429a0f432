from tests.runs.stores import store  # noqa: F401
from tests.serving.projects import command, pets, project  # noqa: F401
