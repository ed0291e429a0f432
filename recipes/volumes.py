"""How well does a small 3-D network find aneurysms in volumes of blood vessels?

On VesselMNIST3D (MedMNIST, from IntrA; CC BY 4.0), test AUC is 0.917 and balanced accuracy 84%,
over 382 volumes. MedMNIST's authors report an AUC of 0.874 for a 3-D ResNet-18, and 0.930 at best.
3 seeds of 12 s each; 46 s on 2 cores of an AMD EPYC (Zen 4).

    kcnn train volumes --data vesselmnist3d.npz --seeds 3
"""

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
