"""Which of the activations is best?

Any but the sigmoid. Test accuracy after 3 epochs on 4,000 Fashion-MNIST images is 85.3% to 85.8%,
each ± 1.1 or less, for the seven rectifiers, tanh, and even no activation, since max pooling is not
linear either. The sigmoid gets 80.4%. 3 seeds; 71 s on 2 cores of an AMD EPYC (Zen 4).

    kcnn study activations --seeds 3 --tune 0
"""

from kcnn import Choice, Recipe, Training, data, main, models

RECTIFIERS = ("relu", "leaky_relu", "prelu", "randomized_relu", "elu", "gelu", "silu")

recipe = Recipe(
    data=data.Builtin("fashion_mnist", train_size=4000, validation=0.01),
    model=models.ConvNet(filters=(16, 32)),
    training=Training(epochs=3, learning_rate=5e-3),
    space={"model.activation": Choice(*RECTIFIERS, "tanh", "sigmoid", "linear")},
)

if __name__ == "__main__":
    main(recipe)
