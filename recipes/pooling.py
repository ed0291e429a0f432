"""Max, average, mixed, stochastic, spectral or blur pooling: which is best, tuned alike?"""

from kcnn import Choice, LogRange, Recipe, Training, data, main, models

recipe = Recipe(
    data=data.Builtin("fashion_mnist", train_size=6000),
    model=models.ConvNet(filters=(16, 32), padding="same", batchnorm=True, l2=1e-4),
    training=Training(epochs=3, learning_rate=5e-3, clipnorm=1.0),
    space={
        "model.pooling": Choice("max", "average", "mixed", "stochastic", "spectral", "blur"),
        "training.learning_rate": LogRange(1e-3, 2e-2),
    },
)

if __name__ == "__main__":
    main(recipe)
