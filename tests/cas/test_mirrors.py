"""The contract that every kind of mirror keeps: a folder, MinIO and moto."""

import os
import shutil

import msgspec
import pytest

from cas import Store, mirrors, standalone
from cas.ledger import with_checksum
from schemas.errors import Refused
from schemas.store import Record
from tests.cas.helpers import (
    BIG,
    FILES,
    contents,
    digest,
    flip,
    flipped,
    items,
    packs,
    run_job,
    seal,
)

WEIGHTS = f"objects/{digest(BIG)}"


def test_a_mirror_is_a_store_with_the_same_seals(cas, store, tree, place, tmp_path):
    parts = store.put_bytes(BIG * 9)
    store.ledger.create("pins/model", tree, detail={"n": 1})
    seal(store, FILES["a.txt"])
    copied = cas("mirror", place.url, "--json").json
    assert (copied["objects"], copied["records"]) == (6, 2)
    mirror = Store.open(place.url)
    assert mirror.id != store.id
    assert mirror.ledger.records() == store.ledger.records()
    assert cas("verify", "--store", place.url).code == 0
    assert cas("cat", f"{tree}/a.txt", "--store", place.url).code == 3
    assert mirror.read(parts[:10]) == BIG * 9
    mirror.get(tree, "out", break_seal="checking")
    assert contents(tmp_path / "out") == FILES
    assert (len(mirror.seals.openings()), len(store.seals.openings())) == (1, 0)


def test_only_new_objects_travel_even_after_packing(cas, store, tree, place):
    store.put_bytes(b"a second pack")
    cas("mirror", place.url)
    before = place.files()
    assert cas("pack", "--json").json["packs_after"] == 1
    assert cas("mirror", place.url, "--json").json["objects"] == 0
    assert place.files() == before
    store.put_bytes(b"new")
    assert cas("mirror", place.url, "--json").json["bytes"] == 3
    assert place.files().items() > before.items()


def test_a_conflict_stops_before_anything_is_written(cas, store, tree, place):
    cas("mirror", place.url)
    Store.open(place.url).ledger.create("plan", digest(BIG))
    assert not Store.open(place.url).ledger.create("plan", tree)
    store.ledger.create("plan", store.put_bytes(b"another history"))
    before = place.files(), contents(store.root)
    for command in ("mirror", "restore"):
        result = cas(command, place.url)
        assert result.code == 3
        assert "conflict: record plan" in result.err
    assert (place.files(), contents(store.root)) == before


def test_damage_is_never_copied(cas, store, tree, place):
    parts, small = store.put_bytes(BIG * 9), store.put_bytes(BIG[:5000])
    store.ledger.create("broken", tree)
    for path in (WEIGHTS, f"objects/{parts}", max(packs(store), key=os.path.getsize)):
        flip(store.root / path, 2000)
    flip(store.root / "ledger/broken", 10)
    for _ in range(2):
        result = cas("mirror", place.url, "--json")
        assert (result.code, len(result.json["faults"])) == (1, 4)
    mirror = Store.open(place.url)
    assert not any(map(mirror.objects.has, (parts, small, digest(BIG))))
    assert mirror.verify().damaged == mirror.ledger.names() == []
    assert mirror.read(f"{tree}/a.txt") == FILES["a.txt"]


def test_damage_in_a_mirror_is_found_and_never_trusted(cas, store, tree, place):
    cas("mirror", place.url)
    place.replace(WEIGHTS, flipped(BIG, 77))
    assert items(Store.open(place.url).verify(fast=True).damaged) == [digest(BIG)]
    assert cas("evict", place.url, tree).code == 1
    assert store.read(digest(BIG)) == BIG
    fresh = Store.init("fresh")
    assert cas("restore", place.url, "--store", "fresh").code == 1
    assert not fresh.objects.has(digest(BIG))
    place.replace(WEIGHTS, BIG[:-1])
    assert cas("mirror", place.url).code == 1
    assert place.read(WEIGHTS) == BIG[:-1]


def test_a_lost_store_is_rebuilt(cas, store, tree, place, tmp_path):
    run_job(store, tmp_path, "experiments/x/jobs/a.0.0", [tree])
    seal(store, BIG)
    cas("mirror", place.url)
    records, objects = store.ledger.records(), cas("ls").out
    shutil.rmtree(store.root)
    assert cas("init").code == cas("restore", place.url).code == cas("verify").code == 0
    assert (store.ledger.records(), cas("ls").out) == (records, objects)
    assert Store.open().id != store.id


@pytest.mark.parametrize("at", [20, -100, -1], ids=["block", "index", "footer"])
def test_restore_heals(cas, store, tree, place, at):
    store.ledger.create("pin", tree)
    cas("mirror", place.url)
    for path in (packs(store)[0], store.root / WEIGHTS, store.root / "ledger/pin"):
        flip(path, at)
    assert cas("restore", place.url).code == cas("verify").code == 0
    assert len(list(store.root.glob("damaged/*"))) == 3
    assert store.read(f"{tree}/sub/weights") == BIG


def test_evict_and_bring_back(cas, store, tree, place):
    other = store.put_bytes(BIG + b"other")
    cas("mirror", place.url)
    evicted = cas("evict", place.url, tree, other, "--json").json["objects"]
    assert evicted == sorted([digest(BIG), other]) == items(store.verify().evicted)
    assert os.listdir(store.root / "objects") == []
    assert f"cas restore {place.url} {other[:12]}" in cas("cat", other[:8]).err
    assert cas("evict", place.url, other).code == cas("mirror", place.url).code == 0
    assert Store.open(place.url).ledger.names() == []
    assert "evicted" in cas("mirror", "second").err
    seal(Store.open(place.url), BIG)
    assert cas("restore", place.url, tree[:10]).code == 0
    assert items(store.verify().evicted) == [other]
    assert cas("cat", digest(BIG)).code == 3
    assert cas("restore", place.url).code == 0
    assert store.ledger.names("local") == []


def test_publication_withholds_sealed_bytes(cas, store, tree, place, tmp_path):
    files = {"rows": b"public", "answer": b"MARKER"}
    output = run_job(store, tmp_path, "experiments/x/jobs/split.0.0", [tree], files)
    seal(store, b"MARKER", tree=output, path="answer")
    seal(store, BIG, "bank", experiment="earlier")
    seal(store, b"unrelated", "secret", experiment="y")
    store.read(digest(b"MARKER"), break_seal="once")
    private = run_job(store, tmp_path, "experiments/y/jobs/a.0.0")
    publish = ("mirror", place.url, "--experiment", "x")
    assert cas(*publish, "--release", "secret").code == cas(*publish[:3], "z").code == 2

    assert cas(*publish, "--json").json["withheld"] == ["bank", "split/answer"]
    mirror = Store.open(place.url)
    report = mirror.verify()
    assert report.ok
    assert items(report.withheld) == sorted([digest(b"MARKER"), digest(BIG)])
    assert not any(map(mirror.objects.has, (digest(b"MARKER"), digest(BIG), private)))
    assert mirror.ledger.names("experiments") == store.ledger.names("experiments/x")
    assert (len(mirror.seals.all()), len(mirror.seals.openings())) == (2, 1)
    assert mirror.read(f"{output}/rows") == b"public"

    reader = Store.init("reader")
    assert cas("restore", place.url, "--store", "reader").code == 0
    assert items(reader.verify().withheld) == items(report.withheld)
    assert {kind for kind, _ in standalone.verify(reader.root)} == {"withheld"}

    assert cas(*publish, "--release", "split/answer", "--json").json["objects"] == 1
    assert items(mirror.verify().withheld) == [digest(BIG)]
    assert cas("cat", f"{output}/answer", "--store", place.url).code == 3
    assert "already holds the sealed bytes" in cas(*publish).err


def test_a_place_with_other_files_is_refused(cas, tree, place):
    place.replace("thesis.tex", b"mine")
    assert cas("mirror", place.url).code == 3
    assert cas("verify", "--store", place.url).code == 2
    assert list(place.files()) == ["thesis.tex"]


def test_a_record_that_appears_meanwhile_is_a_conflict(store, tree, place):
    store.ledger.create("plan", tree)
    theirs = with_checksum(Record("plan", digest(BIG), (), msgspec.Raw(b"null")))
    store.objects.progress = lambda _: place.replace("ledger/plan", theirs)
    with pytest.raises(Refused, match="conflict"):
        mirrors.mirror(store, place.url)
    assert place.read("ledger/plan") == theirs
