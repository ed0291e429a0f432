"""The reference network as a careful user would write it, in plain Keras and in PyTorch.

Nothing here imports kcnn, and each framework is imported only by the functions that use it.
"""

import gzip
import math
import time
from pathlib import Path

import numpy as np

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
BATCH = 128
WARMUP = 0.1


def fashion_mnist():
    """`(x_train, y_train), (x_test, y_test)`, with uint8 images of shape (28, 28, 1)."""

    def read(name, header):
        return np.frombuffer(gzip.decompress((FASHION_MNIST / name).read_bytes()), "uint8")[header:]

    return [
        (
            read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1),
            read(f"{part}-labels-idx1-ubyte.gz", 8).astype("int64"),
        )
        for part in ("train", "t10k")
    ]


def keras_network(x, classes=10, width=32, pooling="max", flips=False, dropout=0.0):
    """Three blocks for inputs like `x`, in any rank; a series is padded causally."""
    import keras
    from keras import layers

    rank = x.ndim - 2
    mean, deviation = float(x[:1000].mean()), float(x[:1000].std())
    stack = [keras.Input(x.shape[1:]), layers.Rescaling(1 / deviation, -mean / deviation)]
    if flips:
        stack.append(layers.RandomFlip("horizontal"))
    for filters in width, 2 * width, 4 * width:
        padding = "causal" if rank == 1 else "same"
        stack += [
            getattr(layers, f"Conv{rank}D")(filters, 3, padding=padding, use_bias=False),
            layers.BatchNormalization(momentum=0.9),
            layers.ReLU(),
            getattr(layers, f"{pooling.title()}Pooling{rank}D")(2),
        ]
    stack.append(layers.Flatten())
    if dropout:
        stack.append(layers.Dropout(dropout))
    return keras.Sequential([*stack, layers.Dense(classes)])


def keras_compile(model, steps, rate=5e-3):
    import keras

    warmup = max(1, round(WARMUP * steps))
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, steps - warmup, warmup_target=rate, warmup_steps=warmup
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(schedule), loss, metrics=["accuracy"])
    return model


def keras_train(train, test, epochs, seed=0, batch=BATCH, **options):
    """The seconds from data loaded to weights final, and the accuracy on `test`."""
    import keras

    keras.utils.set_random_seed(seed)
    start = time.perf_counter()
    model = keras_network(train[0], **options)
    keras_compile(model, epochs * math.ceil(len(train[0]) / batch))
    model.fit(*train, batch_size=batch, epochs=epochs, verbose=0)
    seconds = time.perf_counter() - start
    return seconds, model.evaluate(*test, batch_size=batch, verbose=0)[1]


def torch_network(shape, classes=10, width=32, pooling="max"):
    import torch
    from torch import nn

    rows, columns, channels = shape
    stack = []
    for filters in width, 2 * width, 4 * width:
        stack += [
            nn.Conv2d(channels, filters, 3, padding=1, bias=False),
            nn.BatchNorm2d(filters, momentum=0.1),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2) if pooling == "max" else nn.AvgPool2d(2),
        ]
        rows, columns, channels = rows // 2, columns // 2, filters
    network = nn.Sequential(*stack, nn.Flatten(), nn.Linear(rows * columns * channels, classes))
    return network.to(memory_format=torch.channels_last)


def torch_epochs(train, test, epochs, seed=0, rate=5e-3, **options):
    """Channels-last, bfloat16 where the processor has it, and fused Adam.

    After each epoch it yields a function that gives the accuracy on `test`.
    """
    import torch

    torch.manual_seed(seed)
    mean, deviation = float(train[0][:1000].mean()), float(train[0][:1000].std())
    x, y = map(torch.tensor, train)
    network = torch_network(x.shape[1:], **options)
    optimizer = torch.optim.Adam(network.parameters(), rate, fused=True)
    steps = epochs * math.ceil(len(x) / BATCH)

    def factor(step):
        done = (step + 1) / steps
        decayed = (done - WARMUP) / (1 - WARMUP)
        return done / WARMUP if done < WARMUP else (1 + math.cos(math.pi * decayed)) / 2

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    half = torch.autocast("cpu", torch.bfloat16, torch.cpu._is_avx512_bf16_supported())

    def logits(images):
        with half:
            return network(((images.float() - mean) / deviation).permute(0, 3, 1, 2)).float()

    @torch.no_grad()
    def accuracy():
        network.eval()
        guesses = torch.cat([logits(part) for part in torch.tensor(test[0]).split(BATCH)])
        return float((guesses.argmax(1).numpy() == test[1]).mean())

    for _ in range(epochs):
        network.train()
        for rows in torch.randperm(len(x)).split(BATCH):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits(x[rows]), y[rows]).backward()
            optimizer.step()
            schedule.step()
        yield accuracy


def torch_train(train, test, epochs, seed=0, **options):
    """The seconds from data loaded to weights final, and the accuracy on `test`."""
    import torch
    import torch._dynamo  # noqa: F401  (its optimizers import this, which is not training)

    start = time.perf_counter()
    *_, accuracy = torch_epochs(train, test, epochs, seed, **options)
    return time.perf_counter() - start, accuracy()
