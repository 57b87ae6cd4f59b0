import hashlib
import shutil
import subprocess
import sys
import tracemalloc
from contextlib import suppress

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from cas import Missing, Store, space, standalone
from cas.pack import PackWriter, pack_name
from schemas.errors import Damaged
from tests.cas.helpers import (
    BIG,
    FILES,
    contents,
    digest,
    flip,
    flipped,
    items,
    overwrite,
    packs,
    run_job,
    write,
)

KINDS = ("damaged", "missing", "evicted", "withheld", "stray")


def kinds(root):
    """The kinds of finding, once both verifiers agree on them."""
    report = Store.open(root).verify()
    ours = {kind for kind in KINDS if getattr(report, kind)}
    theirs = {kind for kind, _ in standalone.verify(root)}
    # The standalone verifier also counts as missing what it cannot read.
    assert ours == theirs or ("damaged" in ours and ours | {"missing"} == theirs | {"missing"})
    assert report.ok == ours.isdisjoint({"damaged", "missing"})
    return ours


def test_every_flipped_byte_of_a_pack_or_record_is_found(store, tmp_path):
    tree = store.put(write(tmp_path / "d", {"a": b"alpha" * 20, "b": b""}))
    store.ledger.create("a/b", tree, detail={"n": 1})
    assert kinds(store.root) == set()
    for path in (*packs(store), store.root / "ledger/a/b"):
        data = path.read_bytes()
        for at in range(len(data)):
            overwrite(path, flipped(data, at, 1 << at % 8))
            assert "damaged" in kinds(store.root), (path, at)
        overwrite(path, data)


def test_every_flipped_byte_of_the_identity_is_found(store):
    data = (store.root / "identity").read_bytes()
    for at in range(len(data)):
        overwrite(store.root / "identity", flipped(data, at))
        with pytest.raises(Damaged):
            Store.open(store.root)
        assert next(standalone.verify(store.root))[0] == "damaged"


@pytest.mark.parametrize("at", [0, len(BIG) // 2, -1])
@pytest.mark.parametrize("fast", [False, True])
def test_a_damaged_large_object_is_found(store, tree, at, fast):
    assert store.verify(fast=fast).ok
    flip(store.root / "objects" / digest(BIG), at)
    for refs in ([], [tree], [f"{tree}/sub"], [digest(BIG)]):
        assert items(store.verify(refs, fast=fast).damaged) == [digest(BIG)]
    assert store.verify([f"{tree}/a.txt"], fast=fast).ok
    assert kinds(store.root) == {"damaged"}


def test_findings_are_told_apart_and_traced_to_jobs(cas, store, tree, tmp_path):
    gone, broken = BIG + b"gone", BIG + b"broken"
    output = run_job(store, tmp_path, "experiments/x/jobs/fit.0.0", [tree], {"w": gone})
    run_job(store, tmp_path, "experiments/x/jobs/use.3.0", [output], {"w": broken})
    run_job(store, tmp_path, "experiments/x/jobs/other.0.0")
    store.ledger.create("experiments/x/closing", tree)
    assert cas("mirror", "m").code == cas("evict", "m", tree).code == cas("verify").code == 0
    (store.root / "objects" / digest(gone)).unlink()
    flip(store.root / "objects" / digest(broken), 5)
    write(store.root, {"objects/notes.txt": b"", "ledger/.nfs01": b"", "live/job.log": b""})
    before = contents(store.root)

    result = cas("verify", "--json")
    found = {kind: [finding["item"] for finding in result.json[kind]] for kind in KINDS}
    assert (result.code, result.json["ok"]) == (1, False)
    assert found == {
        "damaged": [digest(broken)],
        "missing": [digest(gone)],
        "evicted": [digest(BIG)],
        "withheld": [],
        "stray": ["ledger/.nfs01", "objects/notes.txt"],
    }
    (missing,) = result.json["missing"]
    assert missing["paths"] == [f"{output}/w"]
    assert missing["affects"] == ["experiments/x/jobs/fit.0.0", "experiments/x/jobs/use.3.0"]
    assert "affects experiments/x/jobs/use.3.0" in cas("verify", digest(gone)).out
    assert kinds(store.root) == {"damaged", "missing", "evicted", "stray"}
    assert contents(store.root) == before


def test_a_record_under_another_name_is_damaged(store, tree):
    store.ledger.create("first", tree)
    shutil.copy(store.root / "ledger/first", store.root / "ledger/second")
    assert items(store.verify().damaged) == ["ledger/second"]
    assert kinds(store.root) == {"damaged"}


def test_a_lost_pack_is_found_through_the_ledger(store, tree):
    store.ledger.create("pin", tree)
    packs(store)[0].unlink()
    assert items(store.verify().missing) == [tree]
    assert kinds(store.root) == {"missing"}


def test_the_standalone_verifier_runs_alone(store, tree, tmp_path):
    script = shutil.copy(standalone.__file__, tmp_path)
    without_us = (
        "import runpy, sys; sys.modules.update(cas=None, schemas=None, msgspec=None, blake3=None);"
        f"runpy.run_path({script!r}, run_name='__main__')"
    )

    def run(root):
        return subprocess.run([sys.executable, "-c", without_us, root], capture_output=True)

    assert run(store.root).stdout == b"ok\n"
    (store.root / "objects" / digest(BIG)).unlink()
    result = run(store.root)
    assert (result.returncode, result.stdout.decode()) == (1, f"missing {digest(BIG)}\nFAILED\n")
    assert run(tmp_path).returncode == 2


def test_put_heals_a_pack_wherever_it_is_damaged(store, tmp_path):
    folder = write(tmp_path / "d", {"a": b"alpha" * 20, "b": b"beta"})
    store.put(folder)
    (path,) = packs(store)
    data = path.read_bytes()
    for at in range(0, len(data), 5):
        shutil.rmtree(store.root / "packs")
        write(store.root, {f"packs/{path.name}": flipped(data, at)})
        fresh = Store.open(store.root)
        tree = fresh.put(folder)
        assert fresh.read(f"{tree}/a") == b"alpha" * 20
        # Damage that spoils no object, as in the salt, is left to `cas pack`.
        assert set(items(fresh.verify().damaged)) <= {f"packs/{path.name}"}
        assert fresh.verify([tree]).ok
        assert not space.pack(fresh).faults
        assert fresh.verify().ok, at


def test_a_pack_with_a_lost_object_stays_in_sight(cas, store):
    with store.batch() as batch:
        lost, kept = batch.put_bytes(BIG[:2000]), batch.put_bytes(BIG[2000:4000])
    flip(packs(store)[0], 100)
    store.put_bytes(b"another pack")
    assert cas("pack").code == 1
    assert lost in items(store.verify().damaged)
    assert store.read(kept) == BIG[2000:4000]
    store.put_bytes(BIG[:2000])
    assert store.verify().ok
    assert store.read(kept) == BIG[2000:4000]


def understated(size):
    """A frame of 2 MB whose header states `size`."""
    frame = zstandard.compress(bytes(2_000_000))
    at = frame.index((2_000_000).to_bytes(4, "little"))
    return frame[:at] + size.to_bytes(4, "little") + frame[at + 4 :]


@pytest.mark.parametrize(
    "frame",
    [
        lambda: zstandard.compress(bytes(50_000_000), 1),
        lambda: zstandard.ZstdCompressor(write_content_size=False).compress(bytes(50_000_000)),
        lambda: understated(10),
    ],
    ids=["too large", "no size", "understated"],
)
def test_a_pack_that_inflates_past_its_size_is_refused(store, frame):
    bomb = frame()
    writer = PackWriter(store.medium.draft())
    writer._compressor = type("Liar", (), {"compress": lambda *_: bomb})()
    writer.add(hashlib.sha256(bytes(10)).digest(), bytes(10))
    store.medium.publish(writer.draft, writer.finish())
    writer.discard()
    tracemalloc.start()
    try:
        with pytest.raises(Damaged, match="block"):
            store.read(digest(bytes(10)))
        assert kinds(store.root) == {"damaged"}
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    store = Store.init(tmp_path_factory.mktemp("sample"))
    objects = [b"%d" % number * number for number in range(40)] + [FILES["sub/b.txt"]]
    with store.batch() as batch:
        for data in objects:
            batch.put_bytes(data)
    return store.root, packs(store)[0].read_bytes(), objects


edits = st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 60), st.binary(max_size=8)))


@settings(max_examples=200)
@given(edits, st.booleans())
def test_a_forged_pack_never_gives_wrong_bytes_or_a_crash(sample, edits, keep_length):
    root, data, objects = sample
    for back, cut, new in edits:
        at = max(len(data) - back, 0)
        data = data[:at] + new + data[at + (len(new) if keep_length else cut) :]
    shutil.rmtree(root / "packs")
    write(root, {pack_name(digest(data)): data})  # rightly named, so every reader goes in
    store = Store.open(root)
    readable = 0
    for each in objects:
        with suppress(Damaged, Missing):
            assert store.read(digest(each)[:12]) == each
            readable += 1
    assert readable == len(objects) or kinds(root) == {"damaged"}
