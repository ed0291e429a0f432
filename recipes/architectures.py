"""From nearest neighbour and linear to ResNet: what accuracy, at what size and latency?"""

from kcnn import Choice, Recipe, Training, data, main, models

recipe = Recipe(
    data=data.Builtin("fashion_mnist", train_size=3000, validation=0.005),
    model=models.ConvNet(filters=(16, 32)),
    training=Training(epochs=3, learning_rate=3e-3),
    space={
        "model": Choice(
            *("knn", "linear", "mlp", "lstm", "lenet", "convnet"),
            models.AlexNet(width=0.125),
            models.VGG(layers=11, width=0.125),
            models.NetworkInNetwork(width=0.125, block_dropout=0),
            models.GoogLeNet(width=0.125),
            models.ResNet(layers=8),
        ),
    },
)

if __name__ == "__main__":
    main(recipe)
