"""The contract that every kind of mirror keeps: a folder, MinIO and moto."""

import os
import shutil

import msgspec
import pytest

from cas import Store, mirrors, standalone
from cas.ledger import with_checksum
from schemas.errors import Damaged, Refused
from schemas.store import Record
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
    seal,
    write,
)
from tests.conftest import need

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


@pytest.fixture
def published(cas, store, tmp_path):
    """The output tree of an experiment that has been published to `public`, less its answer."""
    files = {"rows": b"public", "answer": b"MARKER"}
    output = run_job(store, tmp_path, "experiments/x/jobs/split.0.0", files=files)
    seal(store, b"MARKER", tree=output, path="answer")
    assert cas("mirror", "public", "--experiment", "x").code == 0
    return output


def test_a_whole_mirror_never_fills_a_publication(cas, published, tmp_path):
    before = contents(tmp_path / "public")
    result = cas("mirror", "public")
    assert (result.code, contents(tmp_path / "public")) == (3, before)
    assert "--experiment" in result.err
    assert cas("mirror", "copy", "--store", "public").code == 0
    assert cas("mirror", "public", "--experiment", "x", "--release", "split/answer").code == 0
    assert cas("mirror", "copy", "--store", "public").code == 0
    assert Store.open("copy").objects.has(digest(b"MARKER"))


def test_one_tree_restored_from_a_publication_is_sound(cas, published):
    reader = Store.init("reader")
    assert cas("restore", "public", published, "--store", "reader").code == 0
    assert items(reader.verify().withheld) == [digest(b"MARKER")]
    assert reader.verify().ok
    assert "withheld" in cas("restore", "public", digest(b"MARKER"), "--store", "reader").err


@pytest.mark.parametrize("name", ["", "y", "x/", "x/jobs", "experiments/x"])
def test_only_an_experiments_name_is_published(cas, published, name):
    result = cas("mirror", "other", "--experiment", name)
    assert (result.code, os.path.exists("other")) == (2, False)
    assert result.err.endswith("it has: x\n")


@pytest.mark.parametrize(
    "arguments",
    [["host:/archive"], ["s3:/bucket/lab"], [".cas/m"], ["m", "--lock-mode", "compliance"]],
)
def test_a_mirror_that_would_not_be_what_was_meant_is_refused(cas, tree, tmp_path, arguments):
    before = sorted(tmp_path.rglob("*"))
    assert cas("mirror", *arguments).code == 2
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("name", ["./a:b", "~no-such-user", os.fsdecode(b"m\xff")])
def test_a_mirror_may_have_an_odd_name(cas, tree, name):
    assert cas("mirror", name).code == cas("evict", name, tree).code == 0
    assert cas("restore", name, tree).code == 0


def test_a_new_mirror_is_not_opened_to_another_group(cas, store, tree, tmp_path):
    others = [group for group in os.getgroups() if group != os.getegid()]
    need(others or os.geteuid() == 0, "a second group")
    os.chown(store.root, -1, others[0] if others else 60_000)
    store.root.chmod(0o750)
    assert cas("mirror", "m").code == 0
    assert (tmp_path / "m").stat().st_mode & 0o077 == 0


def test_an_object_that_a_mirror_brings_back_is_no_longer_evicted(cas, store, tree):
    assert cas("mirror", "m").code == cas("evict", ".cas", tree, "--store", "m").code == 0
    assert cas("mirror", "m").code == 0
    assert Store.open("m").ledger.names() == []
    assert cas("evict", "m", tree).code == 0


def test_a_damaged_claim_stays_taken_until_its_copy_lands(cas, store, tree):
    name = "experiments/x/jobs/a.0.0.claim"
    store.ledger.create(name, tree)
    cas("mirror", "m")
    flip(store.root / "ledger" / name, 5)
    (store.root / WEIGHTS).unlink()
    won = []
    store.objects.progress = lambda _: won.append(store.ledger.create(name, digest(BIG)))
    mirrors.restore(store, "m")
    assert set(won) == {False}
    assert store.verify().ok


@pytest.mark.parametrize("zeroed", [(5000, 4500), (200, 130), (6000, 130)], ids=str)
def test_a_zeroed_stretch_of_an_index_is_traced_and_healed(cas, store, tmp_path, zeroed):
    files = {f"{number}": b"%d" % number for number in range(200)}
    tree = store.put(write(tmp_path / "many", files))
    store.ledger.create("pin", tree)
    cas("mirror", "m")
    (path,) = packs(store)
    data = bytearray(path.read_bytes())
    data[-zeroed[0] : -zeroed[1]] = bytes(zeroed[0] - zeroed[1])
    overwrite(path, data)

    fresh, unreadable = Store.open(), set()
    for name in (tree, *map(digest, files.values())):
        try:
            fresh.objects.read(name)
        except Damaged:
            unreadable.add(name)
    found = set(items(fresh.verify().damaged)) - {f"packs/{path.name}"}
    assert found == ({tree} if tree in unreadable else unreadable) != set()
    assert cas("mirror", "second").code == 1
    assert cas("restore", "m").code == cas("verify").code == cas("get", tree, "out").code == 0
    assert contents(tmp_path / "out") == files
