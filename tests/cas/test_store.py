import os
import resource
import subprocess
import sys
from subprocess import PIPE

import bagit
import pytest
from blake3 import blake3
from hypothesis import given
from hypothesis import strategies as st

from cas import Missing, Store, batch
from cas.ledger import with_checksum
from cas.pack import LARGE
from schemas.canonical import encode
from schemas.errors import Damaged, Invalid, Refused
from schemas.store import Entry, Identity, Tree
from tests.cas.helpers import BIG, FILES, PROGRAM, contents, digest, flip, overwrite, packs, write

ODD = ["two words", " lead", "line\nbreak", "back\\slash", "Case", "case", "-rf", "é", "e\u0301"]


def test_only_init_makes_a_store(cas, tmp_path, monkeypatch):
    assert cas("verify").code == cas("verify", "--store", "typo").code == 2
    assert not (tmp_path / "typo").exists()
    here, other = cas("init", "--json").json, cas("init", "other", "--json").json
    assert here["id"] != other["id"]
    assert cas("init", "--json").json == here
    monkeypatch.chdir(write(tmp_path / "deep", {"f": b"f"}))
    assert Store.open().id == here["id"]
    assert cas("init", ".").code == 3
    monkeypatch.setenv("CAS_STORE", other["store"])
    assert Store.open().id == other["id"]
    assert cas("--store", here["store"], "put", "f").code == 0
    assert cas("cat", digest(b"f")).code == 1
    assert cas("cat", digest(b"f"), "--store", here["store"]).raw == b"f"


def test_a_later_format_is_refused(store):
    overwrite(store.root / "identity", with_checksum(Identity(2, "x")))
    with pytest.raises(Refused, match="upgrade"):
        Store.open(store.root)


@pytest.mark.parametrize("size", [0, 1, LARGE - 1, LARGE, 9 * LARGE + 1])
def test_a_file_comes_back(cas, store, tmp_path, size):
    data = os.urandom(size)
    source = write(tmp_path, {"f": data}) / "f"
    assert cas("put", "f").out == f"{digest(data)}  f\n"
    assert source.stat().st_nlink == 1
    assert cas("cat", digest(data)).raw == store.read(digest(data)) == data
    assert cas("get", digest(data), "new/copy").code == 0
    assert contents(tmp_path / "new") == {"copy": data}
    entry = store.objects.entry(digest(data))
    assert entry == Entry("", digest(data), blake3(data).hexdigest(), size, False)
    if size < LARGE:
        assert store.objects.path(entry) is None
    else:
        assert store.objects.path(entry).read_bytes() == data
        assert not store.objects.path(entry).stat().st_mode & 0o222


def test_put_prints_what_sha256sum_prints(cas, store, tmp_path):
    write(tmp_path, {name: name.encode() for name in ODD})
    assert cas("put", "--", *ODD).raw == subprocess.check_output(["sha256sum", "--", *ODD])


def test_a_folder_comes_back(cas, store, folder, tmp_path):
    files = FILES | {f"odd/{name}": name.encode() for name in ODD}
    files |= {f"many/{number}": b"%d" % number for number in range(150)}
    (write(folder, files) / "a.txt").chmod(0o755)
    (folder / "link").symlink_to("sub/weights")
    tree = store.put(folder)
    assert cas("get", tree, "out").code == 0
    assert contents(tmp_path / "out") == files | {"link": BIG}
    assert [os.access(f"out/{name}", os.X_OK) for name in ("a.txt", "empty")] == [True, False]
    assert store.put("out") == tree
    assert [entry["path"] for entry in cas("ls", f"{tree}/sub", "--json").json] == [
        "b.txt",
        "weights",
    ]
    assert cas("get", tree, "some", "--only", "*.txt").code == 0
    assert set(contents(tmp_path / "some")) == {"a.txt", "sub/b.txt"}


def test_a_tree_can_be_large_or_empty(store, tmp_path):
    with store.batch() as open_batch:
        empty = open_batch.put_tree(Tree(()))
        entry = open_batch.put_file(write(tmp_path, {"f": b"f"}) / "f")
        entries = (Entry(f"{n:05}", entry.sha256, entry.blake3, 1, False) for n in range(6000))
        large = open_batch.put_tree(Tree(tuple(entries)))
    assert (store.root / "objects" / large).exists()
    assert store.read(f"{large}/05999") == b"f"
    store.get(empty, "out")
    assert os.listdir("out") == []


def test_references(cas, store, tree):
    for ref in (tree.upper(), f"sha256:{tree}", f"SHA256:{tree[:9]}"):
        assert cas("cat", f"{ref}/./sub//b.txt").raw == FILES["sub/b.txt"]
    assert cas("cat", digest(BIG)[:8]).raw == BIG
    assert cas("cat", f"{tree}/sub/../a.txt").code == cas("cat", "0" * 64).code == 1
    for ref in ("nonsense", tree, f"{digest(BIG)}/x", tree + "0"):
        assert cas("cat", ref).code == 2
    with store.batch() as open_batch:
        starts = [open_batch.put_bytes(b"%d" % number)[:4] for number in range(1000)]
    assert "give more digits" in cas("cat", max(starts, key=starts.count)).err
    assert len(cas("ls", "--json").json) == 1005


def test_get_replaces_nothing(cas, tree, tmp_path):
    mine = write(tmp_path / "mine", {"a.txt": b"mine"})
    (tmp_path / "dangling").symlink_to("mine/target")
    for ref in (tree, f"{tree}/a.txt"):
        for dest in ("mine", "mine/a.txt", "dangling"):
            assert cas("get", ref, dest).code == 3
    assert contents(mine) == {"a.txt": b"mine"}
    os.mkdir("empty")
    inode = os.stat("empty").st_ino
    assert cas("get", tree, "empty").code == 0
    assert (contents(tmp_path / "empty"), os.stat("empty").st_ino) == (FILES, inode)


def test_a_file_that_appears_during_get_is_kept(store, tree, tmp_path):
    store.objects.progress = lambda _: write(tmp_path, {"out": b"mine"})
    with pytest.raises(Refused):
        store.get(f"{tree}/sub/weights", "out")
    assert (tmp_path / "out").read_bytes() == b"mine"


@pytest.mark.parametrize("path", ["../escaped", "/escaped", "a/../../escaped"])
def test_a_forged_tree_writes_nothing_outside(store, tree, tmp_path, path):
    entry = store.ls(tree)[0]
    forged = encode(Tree((entry,))).replace(b"a.txt", path.encode())
    store.get(store.put_bytes(forged), tmp_path / "inner" / "out")
    assert contents(tmp_path / "inner") == {"out": forged}
    with pytest.raises(Invalid):
        store.objects.unpack([Entry(path, entry.sha256, entry.blake3, 6, False)], tmp_path / "out")
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkfifo, "pipe"),
        (lambda path: path.symlink_to("sub"), "link to a folder"),
        (lambda path: path.symlink_to("nowhere"), "No such file"),
        (lambda path: path.with_name("caf\udce9").write_bytes(b""), "not UTF-8"),
    ],
)
def test_what_no_tree_can_hold_is_refused(cas, store, folder, make, cause):
    make(folder / "odd")
    result = cas("put", folder)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err
    assert list(contents(store.root)) == ["identity"]


def test_names_cannot_act_on_the_terminal(cas, store, tmp_path):
    write(tmp_path, {"caf\udce9": b"1", "d/\x1b[2J": b"2"})
    assert cas("put", "caf\udce9", "--json").json == [{"digest": digest(b"1"), "path": "caf\udce9"}]
    assert "\\x1b[2J" in cas("ls", store.put("d")).out


def test_the_store_is_left_out_of_its_own_folder(store, folder, tmp_path):
    assert [entry.path for entry in store.ls(store.put(tmp_path))] == [f"data/{n}" for n in FILES]


@pytest.mark.parametrize("data", [b"small", BIG], ids=["small", "large"])
def test_a_file_that_changes_while_read_is_refused(store, tmp_path, monkeypatch, data):
    source = write(tmp_path, {"f": data}) / "f"
    before = source.stat()

    def meddling(call):
        def wrapped(*arguments):
            result = call(*arguments)
            while source.stat().st_ctime_ns == before.st_ctime_ns:
                source.write_bytes(data[::-1])
            os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
            return result

        return wrapped

    monkeypatch.setattr(os, "read", meddling(os.read))
    monkeypatch.setattr(batch, "pump", meddling(batch.pump))
    with pytest.raises(Refused, match="changed while"):
        store.put(source)
    assert list(contents(store.root)) == ["identity"]


def test_a_batch_is_invisible_until_it_ends(store, folder):
    with store.batch() as open_batch:
        entries = open_batch.put_folder(folder).entries
        assert not any(store.objects.has(entry.sha256) for entry in entries)
    assert all(store.objects.has(entry.sha256) for entry in entries)
    before = contents(store.root)
    with store.batch() as open_batch:
        open_batch.put_folder(folder)
    assert contents(store.root) == before
    assert len(packs(store)) == 1


@pytest.mark.parametrize("kind", ["objects", "packs"])
@pytest.mark.parametrize("fault", ["missing", "truncated", "altered"])
def test_bad_inputs_are_found_and_never_handed_out(cas, store, tree, tmp_path, kind, fault):
    entries = store.ls(tree)
    store.objects.check(entries)
    (path,) = (store.root / kind).iterdir()
    if fault == "missing":
        path.unlink()
    elif fault == "truncated":
        overwrite(path, path.read_bytes()[:-1])
    else:
        flip(path, 20)
    with pytest.raises(Missing if fault == "missing" else Damaged):
        store.objects.check(entries)
    assert cas("cat", f"{tree}/sub/weights")[:2] == (1, b"")
    assert cas("get", tree, "out").code == 1
    assert sorted(os.listdir(tmp_path)) == [".cas", "data"]
    assert cas("put", "data").code == cas("verify").code == 0
    assert len(list(store.root.glob("damaged/*"))) == (fault != "missing")


def test_a_tree_with_a_false_blake3_is_not_blamed_on_its_file(store, tree):
    with pytest.raises(Damaged, match="is sound, but"):
        store.objects.check([Entry("w", digest(BIG), "0" * 64, len(BIG), False)])


@given(st.lists(st.lists(st.binary(max_size=40), max_size=40), max_size=4))
def test_whatever_is_put_is_read(tmp_path_factory, batches):
    store = Store.init(tmp_path_factory.mktemp("store"))
    for objects in batches:
        with store.batch() as open_batch:
            for data in objects:
                open_batch.put_bytes(data)
    everything = {digest(data): data for objects in batches for data in objects}
    assert {name: store.read(name) for name in store.objects.packs.sizes()} == everything
    assert not store.objects.has(digest(b"x" * 41))


def test_ledger_records_are_written_once(store, tree):
    assert store.ledger.create("a/b.0", tree, holds=[digest(BIG)], detail=Identity(1, "é"))
    assert not store.ledger.create("a/b.0", digest(BIG))
    record = store.ledger.get("a/b.0")
    assert (record.digest, record.holds) == (tree, (digest(BIG),))
    assert bytes(record.detail) == encode(Identity(1, "é"))
    store.ledger.create("a/c/d", tree)
    store.ledger.create("ab", tree)
    assert store.ledger.names("a") == ["a/b.0", "a/c/d"]
    assert store.ledger.names("none") == []
    assert store.ledger.get("a/none") is None
    for name in ("", "../identity", "a//b", "/a", "a b", "a\n"):
        with pytest.raises(Invalid):
            store.ledger.create(name, tree)


def test_a_bag_passes_both_checkers(cas, store, folder):
    tree = store.put(write(folder, {"two words é 100%": b"1", "back\\slash": b"2"}))
    for ref, bag in ((tree, "whole"), (f"{tree}/sub/b.txt", "one"), (digest(BIG), "bare")):
        assert cas("export", ref, bag).code == 0
        bagit.Bag(bag).validate()
        check = ["sha256sum", "--quiet", "--strict", "-c", "manifest-sha256.txt"]
        subprocess.run([*check, "tagmanifest-sha256.txt"], cwd=bag, check=True)
    assert store.put("whole/data") == tree
    result = cas("export", store.put(write(folder, {"line\nbreak": b""})), "refused")
    assert result.code == 3
    below = store.put(write(folder, {"a\nfolder/file": b""})) + "/a\nfolder"
    assert cas("export", below, "refused").code == 3
    assert not os.path.exists("refused")


def test_a_closed_pipe_is_no_traceback(store, tree):
    argv = [PROGRAM, "cat", digest(BIG)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 1


def test_output_cut_short_is_an_error_even_unbuffered(store):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    argv = [PROGRAM, "cat", store.put_bytes(BIG[:5000])]
    unbuffered = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    with open("out", "wb") as out:
        done = subprocess.run(argv, stdout=out, stderr=PIPE, env=unbuffered, preexec_fn=limit)
    assert (done.returncode, done.stderr) == (1, b"error: File too large\n")


def test_closed_output_is_no_fault(store, folder):
    assert subprocess.run(["sh", "-c", '"$0" put data >&- 2>&-', PROGRAM]).returncode == 0


def test_arguments_that_name_nothing(cas, store, folder):
    assert cas("init", "g", "--group", "9" * 20).code == 2
    assert "path is empty" in cas("put", "").err


def test_help_loads_no_store():
    code = "import sys, cas.cli; sys.exit('msgspec' in sys.modules or 'cas.store' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_locale_changes_no_name(store, folder, tmp_path):
    files = FILES | {"é/ü": b"small", "é/ß": BIG}
    tree = store.put(write(folder, files))
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    def run(*arguments):
        return subprocess.check_output([PROGRAM, *arguments], env=ascii_only).decode()

    assert run("put", "data") == f"{tree}  data\n"
    assert "é/ü" in run("ls", tree)
    run("get", tree, "out")
    assert contents(tmp_path / "out") == files
