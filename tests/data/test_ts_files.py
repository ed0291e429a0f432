import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from kcnn.data import Files, summarize
from kcnn.data.ts_files import read_ts
from kcnn.errors import DataError

HEADER = "# a comment\n@problemName Toy\n@classLabel true up down\n@data\n"
TEXT = HEADER + "".join(f"{at},1,2:3,4,{at}:{('up', 'down')[at % 2]}\n" for at in range(12))
fuzz = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])


@fuzz
@given(
    st.lists(
        arrays(
            "f4", st.tuples(st.integers(1, 5), st.just(2)), elements=st.floats(-1e9, 1e9, width=32)
        ),
        min_size=1,
        max_size=4,
    )
)
def test_round_trip(tmp_path, series):
    lines = [":".join(",".join(map(repr, each)) for each in x.T.tolist()) + ":up" for x in series]
    (tmp_path / "a.ts").write_text(HEADER + "\r\n".join(lines), encoding="utf-8-sig")
    cases = read_ts(tmp_path / "a.ts")[1]
    assert [case.values.tolist() for case in cases] == [x.tolist() for x in series]


def test_bad_lines_are_named(tmp_path):
    (tmp_path / "a.ts").write_text(TEXT + "1,?,2:3,4,5:up\n1,2,3:up\n1,2,3:4,5,6:left\n")
    with pytest.raises(DataError, match=r"(?s)line 17 has missing.*line 18.*line 19 .*'left'"):
        Files(tmp_path).load()


def test_unequal_lengths_and_quantities(tmp_path):
    header = "@targetLabel true\n@data\n"
    (tmp_path / "A_TRAIN.ts").write_text(header + "0,1,2,3,4:1\n0,8:2\n")
    (tmp_path / "A_TEST.ts").write_text(header + "0,1,2,3,4,5,6,7,8:3\n")
    dataset = Files(tmp_path, validation=0).load()
    assert dataset.task == "regression" and dataset.train.y.tolist() == [[1], [2]]
    assert dataset.train.x[1, :, 0].tolist() == dataset.test.x[0, :, 0].tolist() == [0, 2, 4, 6, 8]
    padded = Files(tmp_path, validation=0, resize="pad", length=3).load()
    assert padded.train.x[..., 0].tolist() == [[0, 1, 2], [0, 8, 8]]


@pytest.mark.parametrize(
    ("name", "shape", "classes", "test"),
    [
        ("GunPoint", (150, 1), 2, 150),
        ("ItalyPowerDemand", (24, 1), 2, 1029),
        ("OSULeaf", (427, 1), 6, 242),
        ("BasicMotions", (100, 6), 4, 40),
        ("JapaneseVowels", (26, 12), 9, 370),
    ],
)
def test_archive_sets(shared_data, name, shape, classes, test):
    summary = summarize(Files(shared_data / "series" / name).load())
    assert (*summary.shape, len(summary.classes), summary.splits["test"]) == (*shape, classes, test)


def test_the_archives_two_layouts_agree(shared_data):
    names = "GunPoint_TRAIN.tsv", "GunPoint/GunPoint_TRAIN.ts"
    table, ts = (Files(shared_data / "series" / name).load() for name in names)
    assert table.fingerprint == ts.fingerprint
