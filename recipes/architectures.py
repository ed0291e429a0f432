"""From nearest neighbour and linear to ResNet: what accuracy, at what size and latency?

On a small budget, small networks win. Test accuracy after 3 epochs on 3,000 Fashion-MNIST images:
convnet 83.6% (21,000 parameters, 0.4 ms a sample), mlp 82.3%, linear 80.1%, resnet 77.7%, googlenet
77.5% (4 ms), lenet 77.0%, knn 76.6%, nin 76.2%, lstm 74.6%, vgg 68.0%, alexnet 55.7%. The deep ones
are narrowed, share one learning rate and have only 141 steps, so this ranks how soon they learn;
raise data.train_size and training.epochs to see how well. 3 seeds; 101 s on 2 cores of an AMD EPYC
(Zen 4).

    kcnn study architectures --seeds 3 --tune 0
"""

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
