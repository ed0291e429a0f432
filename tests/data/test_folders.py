import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kcnn.data import Files, cache, decoding, images, media, summarize
from kcnn.errors import DataError, RecipeError


def name_files(*folders, count=5):
    return [f"{folder}/{at}.png" for folder in folders for at in range(count)]


@pytest.fixture
def find_names(list_samples):
    """(split, label) by file name, recognised by the pixels."""

    def find(dataset, pixels):
        names = {values.tobytes(): name for name, values in pixels.items()}
        return {names[x.tobytes()]: (split, y) for split, y, x in list_samples(dataset)}

    return find


def test_class_folders(tmp_path, write_images, find_names):
    pixels = write_images(*name_files("10", "2", "train"), "2/deep/A.JPG", "2/bare", "10/x.jpeg")
    for litter in "2/.DS_Store", "2/._0.png", "2/Thumbs.db", "__MACOSX/2/0.png", "README.txt":
        (tmp_path / litter).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / litter).write_text("litter")
    (tmp_path / "2/loop").symlink_to(tmp_path)
    dataset = Files(tmp_path).load()
    assert dataset.class_names == ("2", "10", "train")
    labels = {name: label for name, (_, label) in find_names(dataset, pixels).items()}
    assert labels == {name: name.split("/")[0] for name in pixels}
    assert "README.txt" in " ".join(dataset.notes)


@pytest.mark.parametrize(
    "template", ["{0}/{1}", "set/{0}/{1}", "{1}/{0}", "seg_{0}/seg_{0}/{1}", "{0}/{1}/images"]
)
def test_split_folders(tmp_path, write_images, find_names, template):
    spellings = {"Training": "train", "valid": "validation", "TEST": "test"}
    expected = {
        name: (split, label)
        for spelling, split in spellings.items()
        for label in ("cat", "dog")
        for name in name_files(template.format(spelling, label), count=2)
    }
    pixels = write_images(*expected)
    assert find_names(Files(tmp_path).load(), pixels) == expected


def test_all_problems_are_named_at_once_and_can_be_skipped(tmp_path, write_images):
    write_images(*name_files("a", "b"), "loose.png")
    (tmp_path / "a/text.jpg").write_text("not an image")
    (tmp_path / "b/cut.png").write_bytes((tmp_path / "b/0.png").read_bytes()[:90])
    (tmp_path / "b/gone.png").symlink_to(tmp_path / "nowhere")
    (tmp_path / "c").mkdir()
    for _ in "decoded", "cached":
        with pytest.raises(DataError, match="5 problems") as caught:
            Files(tmp_path).load()
        assert all(n in str(caught.value) for n in ("text.jpg", "cut.png", "gone", "loose", "c/"))
    dataset = Files(tmp_path, skip_unreadable=True).load()
    assert sum(summarize(dataset).splits.values()) == 10 and dataset.class_names == ("a", "b")
    assert "Skipped 5" in " ".join(dataset.notes)


def test_many_problems_are_listed_in_a_file(tmp_path, write_images, cache_folder):
    write_images(*name_files("a", "b"))
    for at in range(120):
        (tmp_path / f"a/bad{at}.png").touch()
    with pytest.raises(DataError, match="listed in"):
        Files(tmp_path).load()
    assert len(next(cache_folder.rglob("problems.txt")).read_text().splitlines()) == 120


@pytest.mark.parametrize("spelling", ["{}.png", "{}", "photos\\{}.png", "/home/me/photos/{}.png"])
@pytest.mark.parametrize("target", ["", "labels.csv"])
def test_a_table_is_joined_by_name(tmp_path, write_images, find_names, spelling, target):
    pixels = write_images(*name_files("photos", count=12))
    rows = [f"{spelling.format(at)},{at % 2}" for at in (5, 3, 11, 0, 1, 2, 4, 6, 7, 8, 9, 10)]
    (tmp_path / "labels.csv").write_text("\n".join(["image,ill", *rows]))
    found = find_names(Files(tmp_path / target).load(), pixels)
    assert [found[f"photos/{at}.png"][1] for at in range(12)] == ["0", "1"] * 6


def test_a_table_gives_quantities_and_groups(tmp_path, write_images, find_names):
    pixels = write_images(*name_files("photos", count=20))
    rows = [f"{at}.png;{at},5;p{at // 4}" for at in range(20)]
    (tmp_path / "prices.csv").write_text("\n".join(["file;price;seller", *rows]))
    dataset = Files(tmp_path, target="price", group="seller").load()
    found = find_names(dataset, pixels)
    assert (dataset.task, dataset.target_names) == ("regression", ("price",))
    assert all(found[f"photos/{at}.png"][1] == at + 0.5 for at in range(20))
    assert len({(at // 4, found[f"photos/{at}.png"][0]) for at in range(20)}) == 5


def test_a_table_for_each_split(tmp_path, write_images, find_names):
    pixels = write_images(*name_files("train", "test", count=6))
    for split, labels in ("train", "ab"), ("test", "ba"):
        rows = [f"{at}.png,{labels[at % 2]}" for at in range(6)]
        (tmp_path / f"{split}.csv").write_text("\n".join(rows))
    found = find_names(Files(tmp_path, validation=0).load(), pixels)
    assert (found["train/0.png"], found["test/0.png"]) == (("train", "a"), ("test", "b"))


def test_a_table_and_its_files_must_agree(tmp_path, write_images):
    write_images(*name_files("photos", count=12))
    rows = [f"{at}.png,{'ab'[at % 2]}" for at in range(1, 13)]
    (tmp_path / "labels.csv").write_text("\n".join(["file,label", *rows, "2.png,b"]))
    with pytest.raises(DataError, match=r"(?s)line 13.*no file.*another label.*0.png is not in"):
        Files(tmp_path).load()
    assert sum(summarize(Files(tmp_path, skip_unreadable=True).load()).splits.values()) == 10


@pytest.mark.parametrize(
    ("template", "labels"),
    [
        ("{}_ann_{}.png", ("1", "2")),
        ("{}.{}.png", ("cat", "dog")),
        ("img-{}-{}.png", ("cat", "dog")),
        ("{}{}.png", ("cat", "dog")),
        ("{}_{}.png", ("great_dane", "pug")),
    ],
)
def test_labels_are_guessed_from_names(tmp_path, write_images, template, labels):
    write_images(*(template.format(label, at) for label in labels for at in range(6)))
    dataset = Files(tmp_path).load()
    assert dataset.class_names == labels and "data.pattern" in dataset.notes[0]


def test_a_pattern_names_groups_and_the_test_split(tmp_path, write_images, find_names):
    people = "ann", "bo", "cy", "di"
    pixels = write_images(
        *(f"{y}_{who}_{n}.png" for y in "ab" for who in people for n in (0, 1, 10))
    )
    source = Files(tmp_path, pattern="{label}_{who}_{take}.png")
    found = find_names(source.override({"test_where": "take=0..1"}).load(), pixels)
    assert all((split == "test") != ("_10" in name) for name, (split, _) in found.items())
    found = find_names(source.override({"test_where": "who=bo", "group": "who"}).load(), pixels)
    places = {(name.split("_")[1], split) for name, (split, _) in found.items()}
    assert len(places) == 4 and ("bo", "test") in places
    assert source.override({"target": "who"}).load().class_names == people
    for wrong, message in [
        ({"group": "whom"}, "Did you mean 'who'"),
        ({"test_where": "who=ed"}, "ann, bo"),
        ({"pattern": "{label}.wav"}, "No file matches"),
        ({"window": 3}, "data.window does not apply"),
    ]:
        with pytest.raises(RecipeError, match=message):
            source.override(wrong).load()


def test_files_without_labels_are_explained(tmp_path, write_images):
    with pytest.raises(DataError, match="no data"):
        Files(tmp_path).load()
    write_images(*(f"IMG_{at}.png" for at in range(9)))
    with pytest.raises(DataError, match="no labels"):
        Files(tmp_path).load()


def test_the_cache_is_reused_until_a_file_changes(tmp_path, write_images, cache_folder):
    write_images(*name_files("set/a", "set/b"))
    first, again = (Files(tmp_path / "set", split_seed=seed).load() for seed in (0, 1))
    assert first.train.samples.filename == again.train.samples.filename
    shutil.copytree(tmp_path / "set", tmp_path / "moved")
    assert Files(tmp_path / "moved").load().fingerprint == first.fingerprint
    before = (tmp_path / "set/a/0.png").stat()
    (pixels,) = write_images("set/a/0.png").values()
    os.utime(tmp_path / "set/a/0.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    changed = Files(tmp_path / "set").load()
    assert (changed.train.samples[0] == pixels).all() and changed.fingerprint != first.fingerprint
    assert len(list(cache_folder.rglob("samples.npy"))) == 2


def test_the_cache_survives_interruption_damage_and_races(tmp_path, write_images, monkeypatch):
    pixels = write_images(*name_files("a", "b"))

    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cache, "digest_rows", interrupt)
        Files(tmp_path).load()
    assert not list(cache.find_folder().rglob("*.npy"))
    os.truncate(Files(tmp_path).load().train.samples.filename, 200)
    with ThreadPoolExecutor(3) as threads:
        for dataset in threads.map(Files.load, [Files(tmp_path)] * 3):
            assert (dataset.train.samples == list(pixels.values())).all()


def test_an_unwritable_cache_is_explained(tmp_path, write_images, monkeypatch):
    write_images(*name_files("a", "b"))
    monkeypatch.setenv("KCNN_CACHE", str(tmp_path / "a/0.png"))
    with pytest.raises(DataError, match="KCNN_CACHE"):
        Files(tmp_path).load()


def test_helpers_decode_what_this_process_would(tmp_path, write_images, monkeypatch):
    pixels = write_images(*name_files("a", "b", count=20), shape=(6, 8)) | write_images("b/z.png")
    (tmp_path / "b/y.png").touch()
    monkeypatch.setattr(media, "_PROBED", 1)  # the one file in colour comes as a surprise
    monkeypatch.setattr(decoding, "SECONDS_WORTH_A_HELPER", 1e-9)
    monkeypatch.setattr(decoding, "count_cores", lambda: 2)
    monkeypatch.setattr(decoding._Helper, "has_room", True)
    monkeypatch.setattr(decoding, "thread_time", iter(range(999)).__next__)  # batches of one
    dataset = Files(tmp_path, skip_unreadable=True).load()
    expected = [np.broadcast_to(np.atleast_3d(pixels[name]), (6, 8, 3)) for name in sorted(pixels)]
    assert (np.delete(dataset.train.samples, 40, axis=0) == expected).all()
    assert "b/y.png is not a JPEG" in " ".join(dataset.notes)


def test_a_script_needs_no_main_guard(tmp_path, write_images):
    write_images(*name_files("set/a", "set/b", count=20))
    (script := tmp_path / "script.py").write_text(
        "from kcnn.data import Files, decoding\n"
        "decoding.SECONDS_WORTH_A_HELPER, decoding.count_cores = 1e-9, lambda: 2\n"
        "decoding._Helper.has_room, decoding.thread_time = True, iter(range(999)).__next__\n"
        "open('runs', 'a').write('x')\n"
        "print(len(Files('set').load().train))\n"
    )
    output = subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True, timeout=60)
    assert (output.strip(), (tmp_path / "runs").read_text()) == ("29", "x")


def test_too_many_pixels_are_refused(tmp_path, write_images, monkeypatch):
    write_images(*name_files("a", "b"))
    write_images("a/large.png", shape=(20, 20))
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(DataError, match=r"large\.png has more than the limit of 100 pixels"):
        Files(tmp_path).load()


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((90, 90), {}, (90, 90, 1)),
        ((150, 200, 3), {}, (48, 64, 3)),
        ((150, 200, 3), {"size": "16", "channels": "1", "resize": "crop"}, (16, 16, 1)),
        ((150, 200), {"size": "10,20", "resize": "pad"}, (10, 20, 1)),
    ],
)
def test_the_size_of_images(tmp_path, write_images, shape, options, expected):
    write_images(*name_files("a", "b", count=3), shape=shape)
    assert Files(tmp_path).override(options).load().shape == expected
