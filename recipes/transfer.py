"""From scratch, frozen or fine-tuned, and which backbone, with 100 images a class?

A frozen ResNet-18. Accuracy on 2,000 test images of a JPEG copy of CIFAR-10: 71.0% frozen, 71.5%
with its top half fine-tuned, which is within chance and takes 48 s; MobileNetV3-Small 60.0%; each ±
3 or less. From scratch, the same 5 epochs give 40.9%, and the longer default recipe 54.2%. 3 seeds;
141 s on 2 cores of an AMD EPYC (Zen 4).

It needs the `pretrained` extra. tests/benchmarks/transfer.py --save writes the sample.

    kcnn study transfer --data cifar_sample.npz --seeds 3 --tune 0
"""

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
