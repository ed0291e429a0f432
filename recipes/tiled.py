"""Tile 1, 2, 4 or untied: does sharing fewer weights help, with and without pretraining?"""

from kcnn import Choice, Recipe, Training, data, main, models

recipe = Recipe(
    data=data.Builtin("fashion_mnist", train_size=4000, validation=0.01),
    model=models.ConvNet(filters=16, kernel_size=5, padding="valid", conv="tiled", pool_size=3),
    training=Training(epochs=3, learning_rate=5e-3),
    space={
        # The feature maps are 24 × 24, so a tile of 24 shares nothing.
        "model.conv_options.tile_size": Choice(1, 2, 4, 24),
        "model.pretraining": Choice(None, "tica"),
    },
)

if __name__ == "__main__":
    main(recipe)
