"""Names vanishing and exploding gradients from the norms that each epoch records."""

from collections.abc import Mapping, Sequence

NORM_PREFIX = "gradient_norm/"

# Healthy networks keep their layers within about two factors of ten of one another.
_LOPSIDED = 1e3
_SURGE = 1e2


def diagnose_gradients(history: Sequence[Mapping[str, float]]) -> list[str]:
    """One sentence for each fault that the history shows."""
    epochs = [_kernel_norms(logs) for logs in history]
    if not (epochs and epochs[0]):
        return []
    findings = []
    (first, near_input), *_, (last, near_output) = [*epochs[0].items()] * 2
    if near_input * _LOPSIDED < near_output:
        findings.append(
            f"Gradients vanish: in the first epoch {first} gets {near_input:.1e} where {last} gets "
            f"{near_output:.1e}, so the early layers hardly learn. Try batchnorm, ReLU or fewer "
            "layers."
        )
    largest = [max(norms.values()) for norms in epochs]
    peak = max(range(len(largest)), key=largest.__getitem__)
    if largest[peak] > max(_SURGE * largest[0], 1.0) or largest[peak] > _SURGE**2:
        layer = max(epochs[peak], key=epochs[peak].__getitem__)
        findings.append(
            f"Gradients explode: their norm in {layer} reaches {largest[peak]:.1e} in epoch "
            f"{peak + 1}. Try clipnorm, batchnorm or a lower learning rate."
        )
    return findings


def _kernel_norms(logs: Mapping[str, float]) -> dict[str, float]:
    """A normalisation's or a pooling's few weights are no measure of what reaches the layer."""
    return {
        name.removeprefix(NORM_PREFIX): norm
        for name, norm in logs.items()
        if name.startswith(NORM_PREFIX)
        and any(kind in name for kind in ("conv", "dense", "output"))
    }
