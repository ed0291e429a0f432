"""How well are spoken digits recognised from WAV files, by known voices and by a new one?

On the Free Spoken Digit Dataset (CC BY-SA 4.0), all 300 test recordings of known voices are right
(95% interval from 98.7%). For a speaker who is left out of training, 93.6% are (91.1% to 95.4%). 3
seeds of 6 s each; 57 s for both commands on 2 cores of an AMD EPYC (Zen 4).

    kcnn train spoken_digits data.path=recordings --seeds 3
    kcnn train spoken_digits data.path=recordings data.test_where=speaker=theo --seeds 3
"""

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
