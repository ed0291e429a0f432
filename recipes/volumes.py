"""How well does a small 3-D network find aneurysms in volumes of blood vessels?"""

from kcnn import Augmentation, Choice, LogRange, Recipe, Training, data, main, models

recipe = Recipe(
    data=data.Files("vesselmnist3d.npz"),
    model=models.ConvNet(filters=(16, 32, 64), strides=(2, 1, 1), pool_size=(2, 1, 1), head="max"),
    training=Training(
        epochs=10,
        batch_size=32,
        optimizer="muon",
        learning_rate=2e-3,
        class_weights="balanced",
        label_smoothing=0.1,
        # A vessel's mirror image has the same diagnosis.
        augmentation=Augmentation(flip="all", translation=0.07),
    ),
    space={
        "model.pooling": Choice("max", "average", "mixed"),
        "training.learning_rate": LogRange(7e-4, 6e-3),
    },
)

if __name__ == "__main__":
    main(recipe)
