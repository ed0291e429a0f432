"""In a deep network, what cures vanishing and exploding gradients?

Sixteen sigmoid layers under SGD stay at chance, 10%, and clipping does not help. Test accuracy
after 6 epochs on 4,000 Fashion-MNIST images with one cure: batchnorm 82%, skip connections 80%,
ReLU 72%, pretraining 71%. ReLU with skip connections explodes (21% ± 29), which clipnorm cures
(82%), as does batchnorm (81%). All four together give 83%. 3 seeds; 41 s on 2 cores of an AMD EPYC
(Zen 4).

    kcnn study gradients --seeds 3 --tune 0
"""

from kcnn import Choice, Recipe, Training, data, main, models

deep = models.MLP(units=64, depth=16, activation="sigmoid")
cures: list[dict[str, object]] = [
    {},
    {"pretraining": "rbm"},
    {"batchnorm": True},
    {"skip": True},
    {"activation": "relu"},
    {"activation": "relu", "skip": True},
    {"activation": "relu", "skip": True, "batchnorm": True},
]

recipe = Recipe(
    data=data.Builtin("fashion_mnist", train_size=4000, validation=0.02),
    model=deep,
    # Adam would hide the faults, since it rescales each gradient.
    training=Training(epochs=6, optimizer="sgd", learning_rate=0.03),
    space={"model": Choice(*map(deep.override, cures)), "training.clipnorm": Choice(None, 1.0)},
)

if __name__ == "__main__":
    main(recipe)
