"""Same, valid or causal padding, and how much dilation, on a series?

They cannot be told apart on OSULeaf's 242 test series. Balanced accuracy at dilations 1,1,1, 1,2,4
and 1,4,16: same 83%, 87%, 87%; valid 89%, 89%, 84%; causal 80%, 85%, 85%; each ± 4 to 9. 3 seeds;
42 s on 2 cores of an AMD EPYC (Zen 4).

OSULeaf is a folder of the UCR archive, with OSULeaf_TRAIN.ts and OSULeaf_TEST.ts.

    kcnn study padding --seeds 3 --tune 0 --data OSULeaf
"""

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
