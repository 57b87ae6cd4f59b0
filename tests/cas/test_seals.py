import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from schemas.seals import Opening, Seal
from tests.cas.helpers import BIG, FILES, digest, flip, run_job, seal, write

BREAK = ("--break-seal", "--reason", "a referee asked")


@pytest.mark.parametrize("path", ["sub/b.txt", "sub/weights"])
def test_sealed_bytes_are_refused_by_every_route(cas, store, tree, path):
    seal(store, FILES[path])
    for ref in (digest(FILES[path]), digest(FILES[path])[:10].upper(), f"{tree}/{path}"):
        assert cas("cat", ref)[:2] == (3, b"")
    for ref in (tree, f"{tree}/sub", f"{tree}/{path}", digest(FILES[path])):
        assert cas("get", ref, "out").code == cas("export", ref, "out").code == 3
    assert not os.path.exists("out")
    assert cas("cat", f"{tree}/a.txt").raw == FILES["a.txt"]
    assert cas("ls", tree).code == cas("verify").code == cas("mirror", "m").code == 0
    assert store.seals.openings() == []


def test_breaking_a_seal_is_recorded_each_time(cas, store, tree):
    seal(store, BIG)
    assert cas("cat", digest(BIG), "--break-seal").code == 2
    assert cas("get", tree, "data", *BREAK).code == 3
    assert store.seals.openings() == []
    assert cas("cat", digest(BIG), *BREAK).raw == BIG
    assert cas("get", tree, "out", *BREAK).code == cas("export", tree, "bag", *BREAK).code == 0
    assert [(name, o.kind, o.reason) for name, o in store.seals.openings(digest(BIG))] == [
        (f"openings/{digest(BIG)}.{index}", "broken", "a referee asked") for index in range(3)
    ]
    assert cas("cat", digest(BIG)).code == 3


def test_equal_bytes_that_a_job_made_are_its_own(cas, store, tmp_path):
    split = run_job(store, tmp_path, "working/x/jobs/split.0.0", files={"d/n": b"7", "d/e": b""})
    store.seals.add(Seal("x", True, "split/d", digest(b"7"), (digest(b"7"),), split, "d"))
    count = run_job(store, tmp_path, "working/x/jobs/count.0.0", files={"n": b"7"})
    copy = store.put(write(tmp_path / "copy", {"m": b"7"}))
    assert cas("cat", f"{count}/n").raw == b"7"
    assert cas("cat", f"{split}/d/e").code == 0
    for ref in (f"{split}/d/n", f"{copy}/m", digest(b"7")):
        assert cas("cat", ref).code == 3


def test_a_damaged_seal_stops_every_read_and_mirror(cas, store, tree):
    seal(store, BIG)
    flip(next(store.root.glob("ledger/seals/*")), 30)
    assert cas("cat", digest(BIG))[:2] == (1, b"")
    assert cas("mirror", "m").code == 1
    assert not os.path.exists("m/objects")


def test_one_racer_gets_each_opening(store):
    made = seal(store, b"never arrives")
    store.seals.add(made)
    assert store.seals.all() == [made]
    opening = Opening(made.digest, "job", "2030-01-01T00:00:00Z")
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: store.seals.open(opening, n // 4), range(48)))
    assert sum(won) == 12
    assert [name.rpartition(".")[2] for name, _ in store.seals.openings()] == [
        str(index) for index in range(12)
    ]
    assert store.verify().ok


def test_a_sealed_pin_is_sealed_even_if_a_job_made_it(cas, store, tmp_path):
    made = run_job(store, tmp_path, "working/old/jobs/make.0.0", files={"answers": b"42"})
    store.seals.add(Seal("x", True, made, made, (digest(b"42"),)))
    assert cas("cat", f"{made}/answers").code == cas("get", made, "out").code == 3
