"""kcnn's own parsers on damaged files: each is read or refused, in little time and space."""

import gzip
import signal
import tracemalloc
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kcnn.data import Files, read_inputs
from kcnn.errors import KcnnError
from tests.data.test_array_files import X, Y, encode_idx

MOST_CPU_SECONDS, MOST_BYTES = 10, 32 << 20

TS = b"""# As the archive writes them
@problemName Toy
@timeStamps false
@missing false
@univariate false
@dimensions 2
@equalLength true
@seriesLength 3
@classLabel true up down
@data
""" + b"".join(b"%d,1.5,-2e-3:3,4,%d:%s\n" % (n, n, (b"up", b"down")[n % 2]) for n in range(12))
TS_WORDS = [b":", b",", b"?", b"\n", b"\r", b"\0", b"\xff", b"@data\n", b"true", b"1e999", b"nan"]
TS_WORDS += [b"@targetLabel true\n", b"@classLabel false\n", b"(0,1)", b"1," * 500, b"9" * 400]
IDX_WORDS = [b"\0", b"\0" * 4, b"\xff" * 4, b"\x7f", b"\x01", b"\x05", b"\x0d", b"\x0e"]

fuzz = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])


def damage(content, words, reach):
    """Up to three edits in the first `reach` bytes, and perhaps an early end."""

    def apply(edits, length):
        damaged = bytearray(content)
        for at, removed, added in edits:
            damaged[at : at + (len(added) if removed is None else removed)] = added
        return bytes(damaged[:length])

    added = st.sampled_from(words) | st.binary(max_size=3)
    edit = st.tuples(st.sampled_from(range(reach)), st.none() | st.integers(0, 30), added)
    return st.builds(apply, st.lists(edit, max_size=3), st.none() | st.integers(0, len(content)))


@contextmanager
def capped():
    """The cap counts the processor's time, so that a busy machine fails nothing."""
    before = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("it took too long"))
    signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
    tracemalloc.start()
    try:
        with suppress(KcnnError):
            yield
        assert tracemalloc.get_traced_memory()[1] < MOST_BYTES
    finally:
        tracemalloc.stop()
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def check(folder, files):
    """Each file is written whole, then damaged: for training, and for a model of the whole ones."""
    for name, (whole, _) in files.items():
        (folder / name).write_bytes(whole)
    reading = Files(folder).load().reading
    for name, (_, damaged) in files.items():
        (folder / name).write_bytes(damaged)
    with capped():
        train = Files(folder, skip_unreadable=True).load().train
        assert len(train) and np.isfinite(train.x).all() and np.isfinite(train.y).all()
    with capped():
        for names, x in read_inputs(folder, reading):
            assert x.shape == (len(names), *reading["shape"]) and np.isfinite(x).all()


@fuzz
@given(damage(TS, TS_WORDS, len(TS)))
def test_ts(tmp_path, damaged):
    check(tmp_path, {"a.ts": (TS, damaged)})


@settings(fuzz, max_examples=40)
@given(st.data())
def test_ts_from_the_archive(tmp_path, shared_data, data):
    whole = (shared_data / "series/ItalyPowerDemand/ItalyPowerDemand_TRAIN.ts").read_bytes()
    reach = whole.index(b"@data") + 600
    check(tmp_path, {"a.ts": (whole, data.draw(damage(whole, TS_WORDS, reach)))})


@pytest.mark.parametrize("packed", [False, True])
@settings(fuzz, max_examples=60)
@given(st.data())
def test_idx(tmp_path, packed, data):
    pack, suffix = (gzip.compress, ".gz") if packed else (bytes, "")
    wholes = {f"images.idx{suffix}": encode_idx(X), f"labels.idx{suffix}": encode_idx(Y)}
    files = {name: (pack(whole), pack(whole)) for name, whole in wholes.items()}
    name = data.draw(st.sampled_from(list(wholes)))
    inside = damage(wholes[name], IDX_WORDS, 18).map(pack)
    files[name] = files[name][0], data.draw(inside | damage(files[name][0], IDX_WORDS, 30))
    check(tmp_path, files)


@pytest.mark.parametrize(("pack", "suffix"), [(bytes, ""), (gzip.compress, ".gz")])
@pytest.mark.parametrize("name", ["images", "labels"])
def test_an_idx_header_that_promises_a_gigabyte(tmp_path, pack, suffix, name):
    wholes = {"images": encode_idx(X), "labels": encode_idx(Y)}
    at = {"images": 8, "labels": 4}[name]
    damaged = wholes | {name: wholes[name][:at] + b"\x03" + wholes[name][at + 1 :]}
    check(tmp_path, {f"{n}.idx{suffix}": (pack(wholes[n]), pack(damaged[n])) for n in wholes})
