import math
import os
import shutil
import subprocess

from cas import Store, standalone
from cas.merge import merge
from cas.pack import PackWriter
from tests.cas.helpers import BIG, digest, items, packs, run_job, write


def test_packs_stay_few_at_logarithmic_cost(store, monkeypatch):
    written = []
    add = PackWriter.add
    monkeypatch.setattr(PackWriter, "add", lambda *given: written.append(1) or add(*given))
    for number in range(300):
        store.put_bytes(BIG[number : number + 300])
        assert len(packs(store)) <= 13
    assert len(written) < 300 * (1 + math.log2(300))
    assert store.verify().objects == 300


def test_a_lookup_reads_a_sliver_of_a_large_pack(store, monkeypatch):
    with store.batch() as batch:
        for number in range(30_000):
            batch.put_bytes(b"%d" % number)
    lengths = []
    pread = os.pread
    monkeypatch.setattr(os, "pread", lambda *given: lengths.append(given[1]) or pread(*given))
    assert Store.open().objects.read(digest(b"4242")) == b"4242"
    assert sum(lengths) < packs(store)[0].stat().st_size / 10


def test_a_reader_follows_objects_into_a_merged_pack(store):
    names = [store.put_bytes(b"%d" % number) for number in range(3)]
    assert store.read(names[0]) == b"0"
    other = Store.open().objects.packs
    merge(other, other.refresh())
    assert [store.objects.read(name) for name in names] == [b"0", b"1", b"2"]


def test_pack_clears_only_the_drafts_of_the_dead(cas, child, store, folder):
    assert child("put", folder, "--store", store.root, step=5) < 0
    old, new = (f"{'0' * 12}.1.{digit * 16}" for digit in "ab")
    write(store.root / "tmp", {old: b"", new: b""})
    os.utime(store.root / "tmp" / old, (0, 0))
    dead = len(store.verify().stray)
    assert dead > 1
    with store.batch() as batch:
        batch.put_folder(folder)
        assert cas("pack", "--json").json["drafts_cleared"] == dead
    assert os.listdir(store.root / "tmp") == [new]
    assert store.read(digest(BIG)) == BIG


def test_a_users_own_tmp_folder_is_never_cleared(cas, tree, tmp_path):
    thesis = write(tmp_path / "scratch/tmp", {"thesis.tex": b"mine"}) / "thesis.tex"
    os.utime(thesis, (0, 0))
    assert cas("mirror", "scratch").code == cas("pack", "--store", "scratch").code == 0
    assert thesis.read_bytes() == b"mine"
    assert items(Store.open("scratch").verify().stray) == ["tmp/thesis.tex"]
    assert list(standalone.verify(tmp_path / "scratch")) == [("stray", "'tmp/thesis.tex'")]


def test_what_is_never_evicted(cas, store, tree, tmp_path):
    def refusal(*arguments):
        result = cas("evict", *arguments)
        assert result.code == 3
        assert store.objects.has(digest(BIG))
        return result.err

    cas("mirror", "m")
    shutil.copytree(store.root, "plain")
    assert "is this store" in refusal(".cas", tree)
    assert "plain copy" in refusal("plain", tree)
    assert "small ones stay" in refusal("m", f"{tree}/a.txt")
    assert "has no copy" in refusal("m", tree, store.put_bytes(BIG + b"later"))
    Store.init("linked")
    (tmp_path / "linked/objects").symlink_to(store.root / "objects")
    assert "is a link" in refusal("linked", tree)

    store.ledger.create("experiments/x/plan.0", store.put_bytes(b"plan"), holds=[tree])
    assert "input of experiments/x" in refusal("m", digest(BIG))
    store.ledger.create("experiments/x/closing", digest(b"plan"))
    store.ledger.create("working/y/jobs/a.0.0.claim", digest(b"plan"), holds=[tree])
    assert "input of working/y" in refusal("m", tree)
    store.ledger.create("working/y/jobs/a.0.0.outcome", digest(b"plan"))

    Store.open("m").ledger.create(f"local/evicted/{digest(BIG)}", digest(BIG))
    assert "is evicting" in refusal("m", tree)
    assert cas("mirror", "n").code == cas("evict", "n", tree).code == 0


def test_du_by_experiment(cas, store, tree, tmp_path):
    own = run_job(store, tmp_path, "experiments/x/jobs/a.0.0", [tree], {"w": BIG * 2})
    run_job(store, tmp_path, "working/y/jobs/a.0.0", [tree])
    store.put_bytes(b"loose")
    usage = cas("du", "--json").json
    listed = subprocess.check_output(["find", store.root, "-printf", "%y %s\n"], text=True)
    rows = [line.split() for line in listed.splitlines()]
    assert usage["inodes"] == len(rows)
    assert usage["bytes"] == sum(int(size) for kind, size in rows if kind == "f")
    x, y, loose = usage["experiments"]
    assert [share["bytes"] // len(BIG) for share in (x, y)] == [3, 1]
    assert [share["only_bytes"] // len(BIG) for share in (x, y)] == [2, 0]
    assert (x["name"], x["inodes"], loose["bytes"]) == ("experiments/x", 6, 5)
    store.ledger.create("experiments/x/closing", own)
    assert cas("mirror", "m").code == cas("evict", "m", own).code == 0
    assert cas("du", "--json").json["experiments"][0]["evicted_bytes"] == 2 * len(BIG)
    assert "experiments/x" in cas("du").out
