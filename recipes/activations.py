"""Which of the activations is best?"""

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
