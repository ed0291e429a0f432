"""Models in MLflow's format, which its loader, registry and scoring server all read.

The few files of that format are written here. MLflow's `log_model` takes seconds to guess the
requirements, guesses without TensorFlow, and keeps the model where a moved store loses it.
"""

import json
import platform
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from kcnn.runs.active import ActiveRun

MODEL_FOLDER = "model"  # of a run's artifacts, so that its address is runs:/ID/model


@dataclass(frozen=True)
class Signature:
    """float32 samples in; and out, a table with these columns or else an array."""

    input_shape: Sequence[int]
    output_shape: Sequence[int]
    columns: Sequence[str]

    def as_dict(self) -> dict[str, Any]:
        table = [{"type": "float", "name": name, "required": True} for name in self.columns]
        return {
            "inputs": json.dumps(_specify_array(self.input_shape)),
            "outputs": json.dumps(table or _specify_array(self.output_shape)),
        }


def _specify_array(shape: Sequence[int]) -> list[dict[str, Any]]:
    return [{"type": "tensor", "tensor-spec": {"dtype": "float32", "shape": [-1, *shape]}}]


def log_model(
    run: ActiveRun, folder: Path, loader: str, signature: Signature, packages: Iterable[str] = ()
) -> None:
    """Stores the folder as a model that the module `loader` opens with its `_load_pyfunc`.

    `packages` are those that it needs besides kcnn's own dependencies.
    """
    python, pins = platform.python_version(), _pin_requirements(packages)
    flavor = {
        "loader_module": loader,
        "python_version": python,
        "env": {"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
    }
    files = {
        "MLmodel": {
            "artifact_path": folder.name,
            "run_id": run.id,
            "model_uuid": run.id,
            "mlflow_version": metadata.version("mlflow"),
            "flavors": {"python_function": flavor},
            "signature": signature.as_dict(),
        },
        "python_env.yaml": {
            "python": python,
            "build_dependencies": ["pip"],
            "dependencies": ["-r requirements.txt"],
        },
        "conda.yaml": {
            "name": "kcnn",
            "channels": ["conda-forge"],
            "dependencies": [f"python={python}", "pip", {"pip": pins}],
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=2))  # JSON is YAML
    (folder / "requirements.txt").write_text("".join(f"{pin}\n" for pin in pins))
    run.log_file(folder)


def _pin_requirements(packages: Iterable[str]) -> list[str]:
    own = [line for line in metadata.requires("kcnn") or () if "extra ==" not in line]
    pins = []
    for name in sorted({"kcnn", *packages, *(re.split(r"[^\w.-]", line)[0] for line in own)}):
        with suppress(metadata.PackageNotFoundError):  # such as a user's loose file
            pins.append(_pin(name))
    return pins


def _pin(name: str) -> str:
    """A package that came from no index is named by its source: the index may hold a stranger's."""
    # A checkout's metadata can hide the installed one. conda's source is on its build machine.
    origins = [
        json.loads(text)
        for package in metadata.distributions(name=name)
        if (text := package.read_text("direct_url.json"))
        and (package.read_text("INSTALLER") or "").strip() != "conda"
    ]
    if not origins:
        return f"{name}=={metadata.version(name)}"
    origin = origins[0]
    if source := origin.get("vcs_info"):
        return f"{name} @ {source['vcs']}+{origin['url']}@{source['commit_id']}"
    return f"{name} @ {origin['url']}"
