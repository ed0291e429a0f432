"""How good can Fashion-MNIST get in minutes on a CPU?

95.1% as the mean of 3 seeds, in 32 minutes on one core of an AMD EPYC (Zen 4).

kcnn train fashion_best
"""

from kcnn import Augmentation, Recipe, Training, data, main, models

recipe = Recipe(
    data=data.Builtin("fashion_mnist"),
    model=models.ConvNet(
        stem="whitening",
        stem_size=2,
        filters=(32, 32, 64, 64, 160),
        depth=(1, 1, 1, 1, 2),
        pool_size=(1, 2, 1, 2, 1),
        head="max",
        pool_first=True,
        batchnorm_momentum=0.8,
        batchnorm_scale=False,
        initializer="identity",
    ),
    training=Training(
        epochs=24,
        batch_size=192,
        augmentation=Augmentation(flip="horizontal", translation=0.04, cutout=0.3),
        test_time_augmentation=("flip", "shift"),
        label_smoothing=0.1,
        learning_rate=3e-3,
        momentum=0.85,
        optimizer="muon",
        schedule="linear",
        warmup=0.03,
        weight_decay=0.03,
    ),
)

if __name__ == "__main__":
    main(recipe)
