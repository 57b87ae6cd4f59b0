"""Kills, full disks, races and other users: what was acknowledged stays, and no part shows."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cas import Store, mirrors, space
from cas.merge import merge
from tests.cas.child import UNTOUCHED
from tests.cas.helpers import BIG, FILES, PROGRAM, contents, digest, flip, packs, seal, write
from tests.conftest import need

EVERYTHING = set(map(digest, FILES.values()))


@pytest.fixture
def faults(child, tmp_path):
    """Yields after the command has met a fault at each of its writes in turn, from one start."""

    def each(fault, *arguments, reset=(".cas", "m")):
        saved = [name for name in reset if (tmp_path / name).exists()]
        for name in saved:
            shutil.copytree(name, f"{name}.saved")
        for step in itertools.count():
            given = [argument(step) if callable(argument) else argument for argument in arguments]
            code = child(*given, "--store", tmp_path / ".cas", step=step, fault=fault)
            if code == UNTOUCHED:
                assert step > 3
                return
            # A failure to tidy up, after the work is done, need not fail the command.
            assert code in ((0, 1) if fault == "full" else (-signal.SIGKILL,))
            yield given
            for name in reset:
                shutil.rmtree(name, ignore_errors=True)
            for name in saved:
                shutil.copytree(f"{name}.saved", name)

    return each


def objects(location=".cas"):
    """What a store holds, once it has passed verification."""
    store = Store.open(location)
    assert store.verify().ok
    return store.objects.sizes().keys()


either = pytest.mark.parametrize("fault", ["kill", "full"])


@either
def test_put_at_every_step(cas, faults, store, folder, fault):
    earlier = {store.put_bytes(b"%d" % number) for number in range(12)}  # the next put merges
    for command in faults(fault, "put", folder):
        assert objects() >= earlier
        assert cas(*command).code == cas("pack").code == 0
        assert objects() > earlier | EVERYTHING
        assert os.listdir(".cas/tmp") == []


@either
def test_pack_at_every_step(cas, faults, store, tree, fault):
    everything = {tree, *EVERYTHING, *(store.put_bytes(b"%d" % number) for number in range(3))}
    for command in faults(fault, "pack"):
        assert objects() == everything
        assert cas(*command).code == 0
        assert (objects(), len(packs(store))) == (everything, 1)


@pytest.mark.parametrize(
    ("kind", "fault"), [("folder", "kill"), ("folder", "full"), ("minio", "kill on S3")]
)
def test_mirror_at_every_step(cas, faults, store, tree, tmp_path, bucket, kind, fault):
    home = tmp_path / "m" if kind == "folder" else bucket(kind).url
    parts = store.put_bytes(BIG * (1 if kind == "folder" else 9))
    seal(store, BIG)
    store.ledger.create("x/a.claim", tree)
    store.ledger.create("x/a.outcome", parts)
    for command in faults(fault, "mirror", lambda step: f"{home}/{step}", reset=["m"]):
        if cas("ls", "--store", command[1]).code != 2:
            mirror = Store.open(command[1])
            assert not objects(command[1]) or mirror.seals.all()
            assert mirror.ledger.names("x") != ["x/a.outcome"]
        assert cas(*command).code == 0
        assert objects(command[1]) == objects()
        assert Store.open(command[1]).verify().stray == []
        assert Store.open(command[1]).ledger.names() == store.ledger.names()


@either
def test_evict_at_every_step(cas, faults, store, tree, tmp_path, fault):
    mirrors.mirror(store, "m")
    for command in faults(fault, "evict", tmp_path / "m", tree):
        assert objects() | {digest(BIG)} == objects("m")
        assert cas(*command).code == 0
        assert objects("m") - objects() == {digest(BIG)}


@either
def test_restore_at_every_step(cas, faults, store, tree, tmp_path, fault):
    evicted = store.put_bytes(BIG + b"evicted")
    store.ledger.create("pin", tree)
    assert cas("mirror", "m").code == cas("evict", "m", evicted).code == 0
    only_here = store.put_bytes(b"never mirrored")
    damaged = (max(packs(store), key=os.path.getsize), f"objects/{digest(BIG)}", "ledger/pin")
    for path in damaged:
        flip(store.root / path, 20)
    for command in faults(fault, "restore", tmp_path / "m"):
        assert Store.open().read(only_here) == b"never mirrored"
        assert cas(*command).code == 0
        assert objects() == objects("m") | {only_here}
        assert Store.open().ledger.names() == ["pin"]


@either
def test_get_at_every_step(faults, tree, tmp_path, fault):
    for _ in faults(fault, "get", tree, tmp_path / "m/out", reset=["m"]):
        assert not os.path.exists("m/out") or contents(tmp_path / "m/out") == FILES


def test_bytes_are_durable_before_their_name(store, folder, monkeypatch):
    events = []
    fsync, link = os.fsync, os.link
    monkeypatch.setattr(os, "fsync", lambda fd: events.append(os.fstat(fd).st_ino) or fsync(fd))
    monkeypatch.setattr(os, "link", lambda old, new: events.append(new) or link(old, new))
    store.ledger.create("a/b", store.put(folder))
    published = [event for event in events if isinstance(event, Path)]
    assert [path.parent.name for path in published] == ["objects", "packs", "a"]
    for path in published:
        assert path.stat().st_ino in events[: events.index(path)]
        assert events[events.index(path) + 1] == path.parent.stat().st_ino


def test_a_link_that_nfs_reports_as_failed_counts(store, tree, monkeypatch):
    link = os.link

    def retransmitted(old, new):
        link(old, new)
        raise OSError(errno.EEXIST, "File exists")

    monkeypatch.setattr(os, "link", retransmitted)
    assert [store.ledger.create("claim", tree) for _ in range(2)] == [True, False]


def test_a_quota_error_at_close_publishes_nothing(cas, store, folder, monkeypatch):
    close = os.close

    def over_quota(fd):
        draft = "/.cas/tmp/" in os.readlink(f"/proc/self/fd/{fd}")
        close(fd)
        if draft:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(os, "close", over_quota)
    result = cas("put", folder)
    assert (result.code, result.out) == (1, "")
    assert "quota" in result.err
    assert list(contents(store.root)) == ["identity"]


def test_an_error_that_an_early_flush_takes_is_not_lost(cas, store, tmp_path, monkeypatch):
    stored = store.put_bytes(BIG * 9)
    write(tmp_path, {"new": BIG * 10})

    def failing(fd):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fdatasync", failing)
    assert cas("put", "new").code == cas("get", stored, "out").code == 1
    assert objects() == {stored}
    assert not os.path.exists("out")


def mounted(script, *unshare):
    """Run a shell script that may mount things, unseen by other processes."""
    need(subprocess.run(["unshare", *unshare, "true"]).returncode == 0, "a mount namespace")
    environment = os.environ | {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
    subprocess.run(["unshare", *unshare, "sh", "-exc", script], env=environment, check=True)


@pytest.mark.parametrize("limit", ["size=1500k", "nr_inodes=8"])
def test_a_really_full_file_system(folder, tmp_path, limit):
    write(tmp_path, {"first": b"first", "data/more": BIG[::-1]})
    mounted(
        f"""mkdir disk; mount -t tmpfs -o {limit} tmpfs disk; export CAS_STORE=disk/store
        cas init; cas put first
        if cas put data 2> error; then exit 1; fi
        cp -r disk/store full
        mount -o remount,size=8m,nr_inodes=99 disk
        cas put data; cp -r disk/store roomy
        mount -o remount,ro disk
        cas verify
        cas put error 2> refusal || test $? = 3""",
        "-Urm",
    )
    assert "No space left" in (tmp_path / "error").read_text()
    assert "read-only" in (tmp_path / "refusal").read_text()
    assert (objects("full"), os.listdir("full/tmp")) == ({digest(b"first")}, [])
    assert objects("roomy") > EVERYTHING


def test_reflinks_take_no_space_and_share_no_fate(tmp_path):
    if os.geteuid() or not shutil.which("mkfs.xfs") or not os.path.exists("/dev/loop-control"):
        pytest.skip("mounting XFS needs root, xfsprogs and a loop device")
    write(tmp_path, {"weights": BIG * 20})
    mounted(
        """truncate -s 320M image; mkfs.xfs -q image; mkdir disk; mount -o loop image disk
        cd disk; cas init; mkdir data; cp ../weights data; sync -f .; stat -f -c %f . > ../before
        tree=$(cas put data | cut -c1-64); cas get $tree out; stat -f -c %f . > ../after
        cmp out/weights ../weights
        for file in data/weights out/weights; do echo changed | dd of=$file conv=notrunc; done
        cas verify
        echo rot | dd of=$(echo .cas/objects/*) conv=notrunc
        if cas get $tree again; then exit 1; fi""",
        "-m",
    )
    before, after = (int((tmp_path / name).read_text()) for name in ("before", "after"))
    assert (before - after) * 4096 < len(BIG)


WRITER = """
import os, sys
from cas import Store
store = Store.open()
for worker in range(16):
    if not os.fork():
        for n in range(12):
            with store.batch() as batch:
                batch.put_bytes(b"by all %d" % n)
                batch.put_bytes(b"large" * 300_000 * (n == 5))
                digest = batch.put_bytes(b"%d %d" % (worker, n))
            won = store.ledger.create(f"claims/{n}", digest)
            os.write(1, f"{worker} {n} {digest} {won}\\n".encode())
        os._exit(0)
sys.exit(any([os.wait()[1] for _ in range(16)]))
"""


def test_sixteen_writers_race_a_packer_and_a_reader(store):
    argv = [sys.executable, "-c", WRITER]
    with (
        subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as writers,
        ThreadPoolExecutor(2) as pool,
    ):

        def keep(work):
            while writers.poll() is None:
                work(Store.open())

        def sound(fresh):
            assert fresh.verify().ok

        others = [pool.submit(keep, work) for work in (space.pack, sound)]
        winners = {}
        for line in writers.stdout:
            worker, n, name, won = line.split()
            assert store.read(name) == f"{worker} {n}".encode()
            if won == "True":
                assert winners.setdefault(f"claims/{n}", name) == name
        for other in others:
            other.result()
    assert writers.returncode == 0
    assert {record.name: record.digest for record in store.ledger.records()} == winners
    assert len(objects()) == 16 * 12 + 12 + 2


def test_merges_that_race_without_a_lock_lose_nothing(store):
    def work(worker):
        mine = Store.open()
        for n in range(8):
            mine.put_bytes(b"%d" % (n + worker))
            merge(mine.objects.packs, mine.objects.packs.refresh()[:: (-1) ** worker])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert objects() == {digest(b"%d" % n) for n in range(13)}


@pytest.fixture
def commons():
    """A folder that other users can reach."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        yield write(Path(name), {f"data/{path}": data for path, data in FILES.items()})
        subprocess.run(["chmod", "-R", "u+w", name], check=True)


def test_a_group_shares_a_store_whatever_its_members_umask(child, commons):
    root = os.geteuid() == 0
    group = 60_000 if root else os.getgid()
    first, second = ({"id": 60_000 + n, "groups": [group]} if root else None for n in (1, 2))
    at = ("--store", commons / "store")
    write(commons, {"one": b"1", "two": b"2"})
    assert child("init", *at, "--group", group, user=first) == 0
    for user, name in ((first, "data"), (second, "one"), (first, "two")):
        assert child("put", commons / name, *at, user=user) == child("pack", *at, user=user) == 0
    flip(commons / "store/objects" / digest(BIG), 0)
    assert child("put", commons / "data", *at, user=second) == child("verify", *at, user=first) == 0
    for path in (commons / "store").rglob("*"):
        wanted = 0o2070 if path.is_dir() else 0o040
        assert (path.stat().st_gid, path.stat().st_mode & wanted) == (group, wanted)
    if root:
        assert child("verify", *at, user={"id": 60_003, "groups": []}) == 1


def test_a_read_only_store_serves_reads_and_refuses_writes(child, commons):
    store = Store.init(commons / "store")
    tree = store.put(commons / "data")
    seal(store, b"alpha\n")
    write(commons, {"new": b"new"})
    (store.root / "live").mkdir()
    subprocess.run(["chmod", "-R", "a=rX", store.root], check=True)
    before = contents(store.root)
    (store.root / "live").chmod(0)

    def run(*arguments):
        user = {"id": 60_001, "groups": []} if os.geteuid() == 0 else None
        return child(*arguments, "--store", store.root, user=user)

    assert run("verify") == run("du") == run("get", f"{tree}/sub", commons / "out") == 0
    assert run("mirror", commons / "m") == 0
    assert run("put", commons / "new") == run("pack") == run("restore", commons / "m") == 3
    assert run("evict", commons / "m", tree) == 3
    assert run("get", tree, commons / "sealed", "--break-seal", "--reason", "unrecorded") == 3
    (store.root / "live").chmod(0o700)
    assert contents(store.root) == before
    assert not (commons / "sealed").exists()
