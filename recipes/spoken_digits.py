"""How well are spoken digits recognised from WAV files, by known voices and by a new one?"""

from kcnn import Augmentation, Choice, LogRange, Recipe, Training, data, main, models

recipe = Recipe(
    data=data.Files("recordings", pattern="{label}_{speaker}_{take}.wav", test_where="take=0..4"),
    model=models.ConvNet(filters=(16, 32, 64, 64), pool_first=True, head="max"),
    training=Training(
        epochs=6,
        batch_size=32,
        optimizer="muon",
        learning_rate=2e-3,
        label_smoothing=0.1,
        # On a log spectrogram, brightness is loudness.
        augmentation=Augmentation(time_shift=0.05, brightness=0.2),
    ),
    space={
        "model.pooling": Choice("max", "mixed", "stochastic"),
        "training.learning_rate": LogRange(7e-4, 6e-3),
    },
)

if __name__ == "__main__":
    main(recipe)
