"""Where does more width stop helping, and which is the simplest model that is good enough?"""

from kcnn import Choice, Recipe, Training, data, main, models

recipe = Recipe(
    data=data.Builtin("fashion_mnist", train_size=4000, validation=0.01),
    model=models.ConvNet(filters=(16, 32)),
    training=Training(epochs=3, learning_rate=3e-3),
    space={"model.filters": Choice(*((width, 2 * width) for width in (2, 4, 8, 16, 32, 64)))},
)

if __name__ == "__main__":
    main(recipe)
