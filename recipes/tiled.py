"""Tile 1, 2, 4 or untied: does sharing fewer weights help, with and without pretraining?

Not here. Test accuracy after 3 epochs on 4,000 Fashion-MNIST images, without and with topographic
ICA: tile 1, 84.0% and 84.6%; tile 2, 83.5% and 84.4%; tile 4, 83.0% and 84.1%; untied, 84.2% and
84.6%; each ± 1.6 or less. No tile beats ordinary convolution, unlike in Le, Ngiam et al. 2010.
Pretraining is ahead at every tile, but never beyond chance. 3 seeds; 82 s on 2 cores of an AMD EPYC
(Zen 4).

    kcnn study tiled --seeds 3 --tune 0
"""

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
