"""The data sets that kcnn knows by name."""

import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from kcnn.data import cache
from kcnn.data.array_files import pool_array_files
from kcnn.data.arrays import conform, pool_arrays
from kcnn.data.options import FileOptions
from kcnn.data.pool import Part, Pool
from kcnn.data.reading import Reading
from kcnn.errors import DataError

BuiltinName = Literal["digits", "mnist", "fashion_mnist", "cifar10", "cifar100"]
BUILTIN_NAMES: tuple[str, ...] = get_args(BuiltinName)

DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

CLASS_NAMES = {
    "fashion_mnist": "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot",
    "cifar10": "airplane,automobile,bird,cat,deer,dog,frog,horse,ship,truck",
    "cifar100": (
        "apple,aquarium_fish,baby,bear,beaver,bed,bee,beetle,bicycle,bottle,bowl,boy,bridge,bus,"
        "butterfly,camel,can,castle,caterpillar,cattle,chair,chimpanzee,clock,cloud,cockroach,"
        "couch,crab,crocodile,cup,dinosaur,dolphin,elephant,flatfish,forest,fox,girl,hamster,"
        "house,kangaroo,keyboard,lamp,lawn_mower,leopard,lion,lizard,lobster,man,maple_tree,"
        "motorcycle,mountain,mouse,mushroom,oak_tree,orange,orchid,otter,palm_tree,pear,"
        "pickup_truck,pine_tree,plain,plate,poppy,porcupine,possum,rabbit,raccoon,ray,road,rocket,"
        "rose,sea,seal,shark,shrew,skunk,skyscraper,snail,snake,spider,squirrel,streetcar,"
        "sunflower,sweet_pepper,table,tank,telephone,television,tiger,tractor,train,trout,tulip,"
        "turtle,wardrobe,whale,willow_tree,wolf,woman,worm"
    ),
}


def pool_builtin(name: str) -> Pool:
    if name == "digits":
        return _read_digits()
    if name == "fashion_mnist" and len(files := sorted(DEBIAN_FASHION_MNIST.glob("*.gz"))) == 4:
        return pool_array_files(files, FileOptions(), None)
    decoded = cache.fetch(name, "keras", lambda writer: _download(name, writer))
    labels, parts = decoded.extras["labels"], decoded.extras["parts"]
    return Pool(decoded.samples, decoded.digests, labels, decoded.reading, parts)


def _read_digits() -> Pool:
    # Importing scikit-learn takes fifty times as long as reading its file.
    spec = find_spec("sklearn")
    if spec is None or spec.origin is None:
        raise DataError("The digits come with scikit-learn: pip install scikit-learn.")
    table = np.loadtxt(Path(spec.origin).parent / "datasets/data/digits.csv.gz", delimiter=",")
    given = {Part.TRAIN: (table[:, :-1].reshape(-1, 8, 8), table[:, -1])}
    return pool_arrays(given, FileOptions(), Reading(kind="image", shape=(8, 8, 1), white=16))


def _download(name: str, writer: cache.Writer) -> None:
    import keras

    try:
        with redirect_stdout(sys.stderr):  # Keras draws its progress on standard output
            (x_train, y_train), (x_test, y_test) = getattr(keras.datasets, name).load_data()
    except Exception as error:  # Keras raises a bare Exception for a failed download
        debian = " install Debian's dataset-fashion-mnist package," * (name == "fashion_mnist")
        raise DataError(
            f"Could not download {name}: {error}\nCheck the network and HTTPS_PROXY,{debian} give "
            "the path of a copy on disk, or use digits, which needs no download."
        ) from None
    shape = (*x_train.shape[1:], 1)[:3]
    reading = Reading(kind="image", shape=shape, dtype="uint8", white=255)
    writer.extras["labels"] = labels = np.concatenate([y_train, y_test])
    writer.extras["parts"] = np.repeat([Part.TRAIN, Part.TEST], [len(y_train), len(y_test)])
    writer.write(reading, len(labels), (conform(x, reading) for x in (x_train, x_test)))
