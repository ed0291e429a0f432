import os

import keras
import pytest

from kcnn.layers import fusion

if keras.backend.backend() == "jax":
    import jax

    # These tests compile thousands of tiny programs and run each once.
    jax.config.update("jax_disable_most_optimizations", True)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # For the processes that tests start.
    if jax.__version_info__ < (0, 11):  # XLA aborts on a flag that it does not know.
        os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
    jax.config.update("jax_default_matmul_precision", "highest")


@pytest.fixture
def fast_forms(monkeypatch):
    """Tiny inputs take the paths that real ones take."""
    monkeypatch.setattr(fusion, "SMALLEST_FUSED", 0)


@pytest.fixture(params=["plain", "fast"])
def form(request, monkeypatch):
    monkeypatch.setattr(fusion, "SMALLEST_FUSED", 0 if request.param == "fast" else 2**40)
