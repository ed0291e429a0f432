"""Max, average, mixed, stochastic, spectral or blur pooling: which is best, tuned alike?

None clearly. Test accuracy after 3 epochs on 6,000 Fashion-MNIST images: spectral 86.9%, max 86.8%,
mixed 86.7%, stochastic 86.6%, average 86.3%, blur 85.9%, each ± 1.0 or less. Only mixed over blur
is beyond chance. 3 seeds; 67 s on 2 cores of an AMD EPYC (Zen 4).

Zeiler and Fergus report 15.1% error for stochastic pooling on CIFAR-10 after 280 epochs. The second
command has their set-up; it takes hours on a CPU, and is not measured here.

    kcnn study pooling --seeds 3 --tune 3
    python -m kcnn.recipes.pooling study --zeiler-fergus --tune 0
"""

import sys

from kcnn import Choice, LogRange, Recipe, Training, data, main, models

recipe = Recipe(
    data=data.Builtin("fashion_mnist", train_size=6000, validation=0.02),
    model=models.ConvNet(filters=(16, 32), padding="same", batchnorm=True, l2=1e-4),
    training=Training(epochs=3, learning_rate=5e-3, clipnorm=1.0),
    space={
        "model.pooling": Choice("max", "average", "mixed", "stochastic", "spectral", "blur"),
        "training.learning_rate": LogRange(1e-3, 2e-2),
    },
)

# After Zeiler and Fergus 2013, without their response normalisation and with one learning rate.
zeiler_fergus = Recipe(
    name="zeiler_fergus",
    data=data.Builtin("cifar10"),
    model=models.ConvNet(
        filters=(64, 64, 64),
        kernel_size=5,
        pooling="stochastic",
        pool_size=3,
        pooling_options={"strides": 2},
        batchnorm=False,
        l2=5e-4,
    ),
    training=Training(
        epochs=280, batch_size=128, optimizer="sgd", learning_rate=0.01, schedule="linear", warmup=0
    ),
    space={"model.pooling": Choice("max", "average", "stochastic")},
)

if __name__ == "__main__":
    if "--zeiler-fergus" in sys.argv:
        sys.argv.remove("--zeiler-fergus")
        recipe = zeiler_fergus
    main(recipe)
