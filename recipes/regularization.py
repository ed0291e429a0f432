"""None, L1, L2, both or dropout on a small sample, each with and without batchnorm?

They cannot be told apart. Test accuracy after 25 epochs on 500 Fashion-MNIST images, without and
with batchnorm: none 80.3% and 80.8%; L1 80.1% and 80.7%; L2 80.2% and 80.6%; both 80.1% and 80.6%;
dropout 80.6% and 80.9%; each ± 1.6 or less. Each remedy has one strength, not tuned. 3 seeds; 57 s
on 2 cores of an AMD EPYC (Zen 4).

    kcnn study regularization --seeds 3 --tune 0
"""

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
