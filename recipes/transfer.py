"""From scratch, frozen or fine-tuned, and which backbone, with 100 images a class?"""

from kcnn import Choice, Recipe, Training, data, main, models

frozen = models.Pretrained("timm/resnet18.a1_in1k", size=64)

recipe = Recipe(
    data=data.Builtin("cifar10", train_size=1000, validation=0.01),
    model=frozen,
    training=Training(epochs=5, batch_size=32, learning_rate=1e-3),
    space={
        "model": Choice(
            models.ConvNet(filters=(32, 64)),
            frozen,
            frozen.override({"unfreeze": 0.5}),
            frozen.override({"backbone": "timm/mobilenetv3_small_100.lamb_in1k"}),
        ),
    },
)

if __name__ == "__main__":
    main(recipe)
