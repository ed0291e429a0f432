"""How soon can CIFAR-10 reach 85%?

85.5% on a lossy JPEG copy as the mean of 3 seeds, in 138 s on 2 cores of an AMD EPYC (Zen 4).

kcnn train cifar10_fast
"""

from kcnn import Augmentation, Recipe, Training, data, main, models

recipe = Recipe(
    data=data.Builtin("cifar10"),
    model=models.ConvNet(
        stem="whitening",
        stem_size=2,
        filters=(32, 32, 64, 128),
        kernel_size=(2, 3, 3, 3),
        depth=(1, 1, 2, 2),
        pool_size=(2, 1, 2, 2),
        head="max",
        pool_first=True,
        batchnorm_momentum=0.8,
        batchnorm_scale=False,
        initializer="identity",
    ),
    training=Training(
        epochs=6,
        batch_size=128,
        augmentation=Augmentation(flip="horizontal", translation=0.03),
        test_time_augmentation=("flip", "shift"),
        label_smoothing=0.2,
        learning_rate=4e-3,
        momentum=0.85,
        optimizer="muon",
        schedule="linear",
        warmup=0.03,
        weight_decay=0.03,
    ),
)

if __name__ == "__main__":
    main(recipe)
