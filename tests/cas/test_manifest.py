import os
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cas import manifest
from schemas.errors import Invalid
from tests.cas.helpers import FILES, contents, digest, write

LISTED = {path: digest(data) for path, data in FILES.items()}
CLEAN = "".join(f"{hex}  {path}\n" for path, hex in LISTED.items())


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n# weights\n" + CLEAN.replace("\n", "\n \n"),
        CLEAN.rstrip(),
        CLEAN + CLEAN,
        re.sub("[0-9a-f]{64}", lambda found: found[0].upper(), CLEAN),
        *(CLEAN.replace("  ", gap) for gap in (" ", "\t", " *", "  ./")),
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(text):
    assert manifest.parse(text.encode(), "m") == LISTED


@pytest.mark.parametrize("options", [[], ["--tag"], ["--binary"]])
def test_what_sha256sum_writes_is_read(tmp_path, options):
    files = {name: name.encode() for name in ("a b", " c", "*d", "e\nf", "g\\n", "h) = i")}
    write(tmp_path, files)
    listing = subprocess.check_output(["sha256sum", *options, "--", *files])
    assert manifest.parse(listing, "m") == {name: digest(data) for name, data in files.items()}


@given(st.text(min_size=1).filter(lambda path: not path.startswith("./")))
def test_any_path_survives_a_manifest(path):
    assert manifest.parse(manifest.line("a" * 64, path).encode(), "m") == {path: "a" * 64}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (CLEAN.encode() + b"a" * 64 + b"  a.txt", "m, line 5: 'a.txt' was listed before"),
        (b"\n" + b"a" * 32 + b"  md5", "m, line 2: expected 64 hex digits"),
        (CLEAN.encode("utf-16"), "m, line 1: not UTF-8"),
        (b"\n", "m lists no files"),
    ],
)
def test_an_unclear_manifest_names_its_line(data, cause):
    with pytest.raises(Invalid, match=cause):
        manifest.parse(data, "m")


def test_white_space_after_a_name_is_ignored_unless_a_file_has_it(store, folder, tmp_path):
    listing = CLEAN.replace("\n", " \t\n") + f"{digest(b'x')}  a.txt \n"
    write(tmp_path, {"SUMS": listing.encode(), "data/a.txt ": b"x"})
    assert store.put(folder, manifest="SUMS") == store.put(folder)


@pytest.mark.parametrize("where", ["SUMS", "data/SUMS"])
def test_a_snapshot_is_pinned_by_its_manifest(cas, store, folder, tmp_path, where):
    write(tmp_path, {where: CLEAN.encode()})
    tree, pin = (row["digest"] for row in cas("put", "data", "--manifest", where, "--json").json)
    assert pin == digest(CLEAN.encode())
    assert store.snapshot(pin) == tree == store.put(folder)
    assert store.snapshot(tree) is None
    assert store.verify().ok


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda folder: write(folder, {"extra": b""}), "'extra' is present but not listed"),
        (lambda folder: write(folder, {"sub/weights": b""}), "'sub/weights' hashes to e3b0c442"),
        (lambda folder: (folder / "empty").unlink(), "'empty' is listed but absent"),
    ],
)
def test_a_snapshot_that_differs_is_not_stored(cas, store, folder, tmp_path, change, cause):
    write(tmp_path, {"SUMS": CLEAN.encode()})
    change(folder)
    result = cas("put", "data", "--manifest", "SUMS")
    assert result.code == 3
    assert cause in result.err
    assert list(contents(store.root)) == ["identity"]


def test_a_manifest_from_a_pipe_is_read_once(cas, store, folder):
    reader, writer = os.pipe()
    with open(reader), open(writer, "w") as pipe:
        pipe.write(CLEAN)
        pipe.close()
        tree, pin = cas("put", "--manifest", f"/dev/fd/{reader}", folder, "--json").json
    assert pin["digest"] == digest(CLEAN.encode())
    assert store.snapshot(pin["digest"]) == tree["digest"]


def test_a_file_too_large_to_be_a_manifest_is_not_read_whole(cas, store, folder, monkeypatch):
    monkeypatch.setattr(manifest, "MAX_TREE_BYTES", 1000)
    result = cas("put", "--manifest", folder / "sub/weights", folder)
    assert (result.code, "too large" in result.err) == (2, True)
