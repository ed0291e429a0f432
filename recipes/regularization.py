"""None, L1, L2, both or dropout on a small sample, each with and without batchnorm?"""

from kcnn import Choice, Recipe, Training, data, main, models

network = models.ConvNet(filters=(16, 32))
remedies = [{}, {"l1": 3e-4}, {"l2": 3e-3}, {"l1": 3e-4, "l2": 3e-3}, {"dropout": 0.5}]

recipe = Recipe(
    data=data.Builtin("fashion_mnist", train_size=500, validation=0.005),
    model=network,
    training=Training(epochs=25, batch_size=32, learning_rate=5e-3),
    space={
        "model": Choice(*map(network.override, remedies)),
        "model.batchnorm": Choice(False, True),
    },
)

if __name__ == "__main__":
    main(recipe)
