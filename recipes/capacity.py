"""Where does more width stop helping, and which is the simplest model that is good enough?

Near 32,64, which is the simplest within one standard error of the best. Test accuracy after 3
epochs on 4,000 Fashion-MNIST images, for a first width of 2, 4, 8, 16, 32 and 64: 76.4%, 80.9%,
82.8%, 85.0%, 85.9% and 86.2%. The last step triples the time. 3 seeds; 60 s on 2 cores of an AMD
EPYC (Zen 4).

    kcnn study capacity --seeds 3 --tune 0
"""

from kcnn import Choice, Recipe, Training, data, main, models

recipe = Recipe(
    data=data.Builtin("fashion_mnist", train_size=4000, validation=0.01),
    model=models.ConvNet(filters=(16, 32)),
    training=Training(epochs=3, learning_rate=3e-3),
    space={"model.filters": Choice(*((width, 2 * width) for width in (2, 4, 8, 16, 32, 64)))},
)

if __name__ == "__main__":
    main(recipe)
