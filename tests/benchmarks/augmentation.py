"""What augmentation costs, as a share of a step of the reference network.

python -m tests.benchmarks.augmentation
"""

import timeit

import numpy as np

import kcnn

USUAL = {"flip": "horizontal", "translation": 0.1, "cutout": 0.3, "contrast": 0.2, "mixup": 0.2}
BENDING = {"rotation": 15, "scale": 0.1, "elastic": 0.05}
SIGNALS = {"time_shift": 0.1, "time_warp": 0.03, "noise": 0.1}
CASES = {
    (128, 32, 32, 3): [USUAL, BENDING],
    (64, 1024, 1): [SIGNALS],
    (8, 28, 28, 28, 1): [USUAL, BENDING],
}


def milliseconds(function):
    function()
    return 1000 * np.median(timeit.repeat(function, number=1, repeat=15))


def report(shape, sets):
    recipe = kcnn.Recipe(model=kcnn.models.ConvNet(filters=(32, 64, 128)))
    from kcnn.experiment import start_fit
    from kcnn.training.augmentation import augment

    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, shape, "uint8")
    modality = "series" if len(shape) == 3 else None
    source = kcnn.data.Arrays(x, np.arange(len(x)) % 2, validation=0, test=0, modality=modality)
    one_step_an_epoch = {"training.batch_size": len(x), "training.epochs": 100}
    fit = start_fit(recipe.override(one_step_an_epoch), source.load())
    step = milliseconds(lambda: fit.run(len(fit.history) + 1))
    for options in sets:
        draw = kcnn.Augmentation(**options).draw
        cost = milliseconds(lambda draw=draw: augment(x, draw(rng, shape, 1.0), 0.0).numpy())
        print(f"{shape} {', '.join(options)}: {cost:.2f} ms, {cost / step:.1%} of {step:.1f} ms")


if __name__ == "__main__":
    for case in CASES.items():
        report(*case)
