"""Same, valid or causal padding, and how much dilation, on a series?"""

from kcnn import Choice, Recipe, Training, data, main, models

recipe = Recipe(
    data=data.Files("OSULeaf"),
    model=models.ConvNet(filters=(16, 32, 32), kernel_size=5, pooling=None, head="average"),
    training=Training(epochs=30, batch_size=16, learning_rate=1e-2),
    space={
        "model.padding": Choice("same", "valid", "causal"),
        "model.dilation": Choice((1, 1, 1), (1, 2, 4), (1, 4, 16)),  # 13, 29 or 85 steps seen
    },
)

if __name__ == "__main__":
    main(recipe)
