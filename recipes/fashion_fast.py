"""How soon can Fashion-MNIST reach 92%?

In one epoch: 92.2% as the mean of 3 seeds, in 10 s on 2 cores of an AMD EPYC (Zen 4).

kcnn train fashion_fast
"""

from kcnn import Recipe, Training, data, main, models

recipe = Recipe(
    data=data.Builtin("fashion_mnist", validation=0.01),
    model=models.ConvNet(
        stem="whitening",
        stem_size=2,
        filters=(32, 48, 64),
        pool_size=(2, 2, 1),
        pool_first=True,
        batchnorm_momentum=0.8,
        batchnorm_scale=False,
        initializer="identity",
    ),
    training=Training(
        epochs=1,
        batch_size=96,
        label_smoothing=0.1,
        learning_rate=4.5e-3,
        momentum=0.85,
        optimizer="muon",
        schedule="linear",
        warmup=0.03,
        weight_decay=0.03,
    ),
)

if __name__ == "__main__":
    main(recipe)
