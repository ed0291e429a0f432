"""How fast is a plain three-block network? The yardstick of the speed benchmarks.

kcnn train reference
kcnn search reference --tuner grid --trials 24 training.epochs=2
"""

from kcnn import Choice, Recipe, Training, data, main, models

recipe = Recipe(
    data=data.Builtin("fashion_mnist"),
    model=models.ConvNet(filters=(32, 64, 128), batchnorm=True, batchnorm_momentum=0.9),
    training=Training(
        epochs=4,
        batch_size=128,
        optimizer="adam",
        learning_rate=5e-3,
        schedule="cosine",
        warmup=0.1,
    ),
    space={
        "model.pooling": Choice("max", "average"),
        "model.filters": Choice((16, 32, 64), (24, 48, 96), (32, 64, 128)),
        "training.learning_rate": Choice(1e-3, 2e-3, 5e-3, 1e-2),
    },
)

if __name__ == "__main__":
    main(recipe)
