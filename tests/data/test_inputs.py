import numpy as np
import pandas as pd
import pytest
from PIL import Image

from kcnn.data import Arrays, Builtin, Files, as_source, read_inputs, read_labelled
from kcnn.errors import DataError

X = np.random.default_rng(0).normal(size=(30, 8)).astype("f4")
Y = np.arange(30) % 3


def read_all(inputs, dataset, batch_size=7):
    names, batches = zip(*read_inputs(inputs, dataset.reading, batch_size), strict=True)
    assert all(len(each) == batch_size for each in batches[:-1])
    return [name for some in names for name in some], np.concatenate(batches)


@pytest.fixture
def pets(tmp_path, write_images):
    write_images(*(f"pets/{label}/{at}.png" for label in ("cat", "dog") for at in range(8)))
    return Files(tmp_path / "pets", size=4).load()


def test_files_are_read_as_in_training(tmp_path, pets):
    names, x = read_all([tmp_path / "pets/cat", str(tmp_path / "pets/dog")], pets)
    assert (x == pets.train.samples).all() and x.dtype == np.uint8
    assert names[8] == str(tmp_path / "pets/dog/0.png")


def test_unreadable_inputs_are_named_after_the_others(tmp_path, pets):
    for name in "x.png", "y.png":
        (tmp_path / "pets/cat" / name).touch()
    batches = read_inputs(tmp_path / "pets", pets.reading, 100)
    assert len(next(batches)[0]) == 16
    with pytest.raises(DataError, match=r"(?s)x\.png.*y\.png"):
        next(batches)


def test_an_image_file_takes_the_scale_of_the_training_arrays(tmp_path):
    Image.new("RGB", (40, 30), "white").save(file := tmp_path / "white.png")
    pixels = np.random.default_rng(0).uniform(size=(30, 5, 5, 1))
    assert (read_all([file], Builtin("digits").load())[1] == np.full((1, 8, 8, 1), 16)).all()
    assert (read_all([file], Arrays(pixels, Y).load())[1] == 1).all()
    assert (read_all([file], Arrays((pixels * 255).astype("u1"), Y).load())[1] == 255).all()
    with pytest.raises(DataError, match="not plain pixels"):
        read_all([file], Arrays(pixels - 0.5, Y).load())


def test_arrays_and_array_files(tmp_path):
    dataset = Arrays(X, Y).load()
    np.save(tmp_path / "many.npy", X)
    np.save(tmp_path / "one.npy", X[0])
    np.savez(tmp_path / "pair.npz", x=X, y=Y)
    np.savetxt(tmp_path / "bare.csv", X, delimiter=",")
    for inputs in X, X.tolist(), X[..., None], *tmp_path.glob("[mpb]*"):
        assert (read_all(inputs, dataset)[1] == X[..., None]).all()
    for inputs in X[0], tmp_path / "one.npy":
        assert (read_all(inputs, dataset)[1] == X[:1, :, None]).all()
    for wrong, message in (X[:, :5], "expects series of 8 steps"), (X * np.nan, "NaN"):
        with pytest.raises(DataError, match=message):
            read_all(wrong, dataset)


def test_scaled_pixels_and_other_kinds_are_refused(tmp_path, pets):
    (tmp_path / "a.csv").write_text("1,2,3\n")
    for inputs in pets.train.x / 255, tmp_path / "a.csv":
        with pytest.raises(DataError, match="The model expects"):
            read_all(inputs, pets)
    with pytest.raises(DataError, match="format 99"):
        read_inputs(X, pets.reading | {"version": 99})


def test_columns_are_matched_by_name(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    frame.assign(label=Y).to_csv(tmp_path / "a.csv", index=False)
    dataset = Files(tmp_path / "a.csv").load()
    frame.iloc[:, ::-1].assign(extra=1).to_csv(tmp_path / "new.csv")
    assert (read_all(tmp_path / "new.csv", dataset)[1] == X[..., None]).all()
    frame.drop(columns="c").to_csv(tmp_path / "new.csv")
    with pytest.raises(DataError, match="lacks the columns c"):
        read_all(tmp_path / "new.csv", dataset)


@pytest.mark.parametrize("place", [0, 8])
def test_a_table_without_a_header_may_keep_its_label(tmp_path, place):
    np.savetxt(tmp_path / "a.tsv", np.insert(X, place, Y, axis=1), delimiter="\t")
    np.savetxt(tmp_path / "bare.tsv", X, delimiter="\t")
    dataset = Files(tmp_path / "a.tsv").load()
    for name in "a.tsv", "bare.tsv":
        assert (read_all(tmp_path / name, dataset)[1] == X[..., None]).all()


def test_evaluation_data_is_numbered_as_the_model_numbers(tmp_path, pets, write_images):
    write_images("new/dog/a.png", "new/dog/b.png", shape=(30, 30))
    split = read_labelled(tmp_path / "new", pets.reading, pets.class_names)
    assert split.y.tolist() == [1, 1] and split.x.shape == (2, 4, 4, 3)
    write_images("new/fox/a.png")
    with pytest.raises(DataError, match="does not know: 'fox'"):
        read_labelled(tmp_path / "new", pets.reading, pets.class_names)


def test_evaluation_takes_a_given_test_split(tmp_path, pets, write_images):
    write_images("new/train/cat/a.png", "new/train/fox/a.png", "new/test/dog/a.png")
    assert read_labelled(tmp_path / "new", pets.reading, pets.class_names).y.tolist() == [1]


def test_the_training_data_gives_only_what_was_held_out(tmp_path, pets):
    digits, arrays = Builtin("digits", split_seed=3).load(), Arrays(X, Y, test=0).load()
    for data, dataset in (tmp_path / "pets", pets), ("digits", digits), ((X, Y), arrays):
        split = read_labelled(data, dataset.reading, dataset.class_names)
        held = dataset.test or dataset.validation
        assert (split.x == held.x).all() and (split.y == held.y).all()


def test_named_classes_may_come_as_their_numbers():
    dataset = Arrays(X, Y, class_names="c,b,a").load()
    for y in Y, np.array(["c", "b", "a"])[Y]:
        assert (read_labelled((X + 1, y), dataset.reading, dataset.class_names).y == Y).all()


def test_data_that_has_grown_gives_none_of_what_was_trained_on(
    tmp_path, pets, write_images, capsys
):
    write_images("pets/cat/new.png", "pets/dog/new.png")
    (tmp_path / "pets/cat/0.png").rename(tmp_path / "pets/cat/renamed.png")
    split = read_labelled(tmp_path / "pets", pets.reading, pets.class_names)
    assert len(split) == len(pets.test) + 2 and "of the 18 samples" in capsys.readouterr().err
    assert {x.tobytes() for x in split.x}.isdisjoint(x.tobytes() for x in pets.train.x)
    only_seen = read_labelled(
        (pets.train.x, np.array(pets.class_names)[pets.train.y]), pets.reading, pets.class_names
    )
    assert len(only_seen) == len(pets.train) and "flatter" in capsys.readouterr().err


def test_a_pillow_image_is_read_as_its_file_is_and_left_alone(tmp_path, pets):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.open(tmp_path / "pets/cat/0.png").save(file := tmp_path / "turned.png", exif=turned)
    with Image.open(file) as image:
        assert (read_all([image, image], pets)[1] == read_all(file, pets)[1]).all()
        assert read_all(image, pets)[0] == ["0"] and image.size == (8, 6)


def test_a_data_frame_is_a_table_whose_columns_are_matched_by_name(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcdefgh")).assign(
        label=pd.Categorical(Y), notes=[1, "a", None] * 10
    )
    frame.to_csv(tmp_path / "a.csv", index=False)
    dataset = as_source(frame).load()
    assert dataset.fingerprint == Files(tmp_path / "a.csv").load().fingerprint
    assert as_source(frame) == as_source(frame.copy()) != as_source(frame[1:])
    for inputs in frame.iloc[:, ::-1], pd.DataFrame(X):
        assert (read_all(inputs, dataset)[1] == X[..., None]).all()
    for wrong, message in (frame.drop(columns="c"), "lacks"), (frame[["a", "a"]], "two columns"):
        with pytest.raises(DataError, match=message):
            read_all(wrong, dataset)
