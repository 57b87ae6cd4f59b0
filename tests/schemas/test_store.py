import pytest
from hypothesis import given
from hypothesis import strategies as st

from cas import standalone
from schemas.canonical import digest_of, encode
from schemas.errors import Invalid
from schemas.store import Entry, Tree, parse_tree


def tree_of(*paths):
    return Tree(tuple(Entry(path, "a" * 64, "b" * 64, 3, False) for path in paths))


def paths_of(tree):
    return [entry.path for entry in tree.entries]


def test_the_encoding_is_pinned():
    entry = f'"blake3":"{"b" * 64}","executable":false,"path":"é\\n","sha256":"{"a" * 64}","size":3'
    assert encode(tree_of("é\n")) == f'{{"cas":"tree","entries":[{{{entry}}}]}}'.encode()
    assert digest_of(Tree(())) == "178aff3b0c98c599411a5ea388cd293a422aca664f94ff5f6f27dff22e1e730b"


@pytest.mark.parametrize(
    "paths",
    [
        *([path] for path in ("", ".", "..", "../x", "/etc/x", "a/../../x", "a//b", "a/", "a\0b")),
        ["caf\udce9"],
        ["é" * 2048],
        ["b", "a"],
        ["a", "a"],
        ["a", "a.txt", "a/b"],
    ],
)
def test_no_tree_has_unsafe_or_unordered_paths(paths):
    with pytest.raises(Invalid):
        tree_of(*paths)


@pytest.mark.parametrize("digest", ["", "A" * 64, "../" * 21 + "x", "é" * 64])
def test_no_tree_has_a_false_digest(digest):
    with pytest.raises(Invalid):
        Tree((Entry("a", digest, "b" * 64, 0, False),))


def test_parts_of_a_tree():
    tree = tree_of("a.txt", "a/b", "a/c/d", "a0", "w[1].bin")
    assert tree.file("a/b").path == "a/b"
    assert tree.file("a") is tree.file("z") is None
    assert paths_of(tree.folder("a")) == ["b", "c/d"]
    assert paths_of(tree.subset(["*.txt", "a/c/", "w[1].bin"])) == ["a.txt", "a/c/d", "w[1].bin"]
    with pytest.raises(Invalid, match="nothing in the tree matches"):
        tree.subset(["*.txt", "*.json"])


names = st.text(min_size=1).filter(lambda name: not {"/", "\0"} & set(name) and name.strip("."))


@given(st.sets(names, min_size=1))
def test_both_readers_accept_any_tree_that_we_write(paths):
    tree = tree_of(*sorted(paths))
    assert parse_tree(encode(tree)) == tree
    assert standalone.files_of_tree(encode(tree)) == ["a" * 64] * len(paths)


def test_both_readers_agree_on_every_small_change_to_a_tree():
    data = encode(tree_of("a/.b", "c"))
    accepted = 0
    for at in range(len(data)):
        for new in (b"", *(bytes([byte]) for byte in b' ./"\\0-aZ[{\0\xff'), b"e9", b".0"):
            for changed in (data[:at] + new + data[at + 1 :], data[:at] + new + data[at:]):
                tree = parse_tree(changed)
                listed = [entry.sha256 for entry in tree.entries] if tree else []
                assert standalone.files_of_tree(changed) == listed, changed
                accepted += tree is not None
    assert accepted > 100


def test_deep_nesting_is_a_plain_file():
    data = b'{"cas":"tree","entries":[' + b"[" * 100_000
    assert parse_tree(data) is None
    assert standalone.files_of_tree(data) == []
