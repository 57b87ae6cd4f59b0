"""Takes each protection out of a copy of the package, and expects the probe to name it."""

import os
import shutil
from pathlib import Path

import pytest

from sandbox import Limits, Sandbox, SandboxError, escape, probe
from sandbox import box as box_module
from tests.sandbox.support import PROBE, PROJECT, output, python


def without(name, text):
    return [(name, text, "")]


def unrefused(call):
    return [("boundary", f'"{call}": (', f'# "{call}": (')]


def unlimited(resource):
    return [("supervisor", f"(resource.RLIMIT_{resource},", "#")]


def unwatched(limit):
    return [("supervisor", f'> limits["{limit}"]', "> 1e9")]


def staged(statement):
    return [("keeper", '_libc("pivot_root"', f'{statement}; _libc("pivot_root"')]


MOUNT_PROJECT = "_libc('mount', os.path.dirname(harness), 'runtime/home', None, _MS_BIND, None)"
SHORT_SPIN = ("box", "process_time() < 1:", "process_time() < 0.1:")
REMOVALS = {
    "no host files": staged(f"os.mkdir('runtime/home'); {MOUNT_PROJECT}"),
    "no installed packages": [
        (
            "runtime",
            "    extensions = [",
            "    os.mkdir(library + '/site-packages'); extensions = [",
        )
    ],
    "read-only runtime": without("boundary", "--remount-ro /"),
    "private /dev": staged("_libc('mount', '/dev', 'runtime/dev', None, _MS_BIND | 0x4000, None)"),
    "private /proc": [("boundary", "--proc /proc", "--bind /proc /proc")],
    "no parent process": [
        SHORT_SPIN,
        ("boundary", '--as-pid-1",\n    "--unshare-ipc', '",\n"--unshare-ipc'),
    ],
    "empty /tmp": [
        ("boundary", "--chdir /tmp", "--bind /tmp /tmp"),
        *staged("os.chmod('tmp', 0o777)"),
    ],
    "clean environment": [
        ("supervisor", 'settings["environment"]', 'os.environ | settings["environment"]')
    ],
    "no inherited files": [
        ("keeper", "connection.set_inheritable(False)", "os.dup2(connection.fileno(), 30)")
    ],
    "no terminal": without("boundary", "--new-session"),
    "not root": [("boundary", "UNPRIVILEGED_ID = 65533", "UNPRIVILEGED_ID = 0")],
    "no capabilities": [("boundary", "--cap-drop ALL", "--cap-add CAP_CHOWN")],
    "no network": [
        *without("boundary", "--unshare-net"),
        *without("keeper", " | _CLONE_NEWNET"),
        *unrefused("socket"),
    ],
    "private IPC": without("boundary", "--unshare-ipc"),
    "private host name": without("boundary", "--unshare-uts --hostname sandbox"),
    "no sockets": unrefused("socket"),
    "no uncounted memory": unrefused("memfd_create"),
    "no unfiltered calls": [("boundary", "FIRST_UNKNOWN = 424", "FIRST_UNKNOWN = 999")],
    "no new processes": [("boundary", "_CLONE_THREAD = 0x10000", "_CLONE_THREAD = 0xFFFFFFFF")],
    "no new namespaces": unrefused("unshare"),
    "memory limit": unlimited("AS"),
    "disk limit": without("keeper", "size={limits['disk_bytes']},"),
    "file limit": without("keeper", ",nr_inodes={limits['files'] + 1}"),
    "thread limit": unlimited("NPROC"),
    "open file limit": unlimited("NOFILE"),
    "CPU limit": [*unwatched("cpu_seconds"), SHORT_SPIN],
    "sleep limit": [*unwatched("sleep_seconds"), ("box", "sleep(60)", "sleep(0.2)")],
    "output limit": unwatched("output_bytes"),
    "value limit": unwatched("value_bytes"),
}


def probe_edited(folder, edits):
    shutil.copytree(PROJECT / "sandbox", folder / "sandbox")
    for name, old, new in edits:
        path = folder / "sandbox" / f"{name}.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
    return output(python(PROBE), cwd=folder)


@pytest.mark.parametrize("item", REMOVALS)
def test_the_probe_fails_without_a_protection(tmp_path, item):
    if item == "not root" and os.geteuid():
        pytest.skip("only root has root to give up")
    said = probe_edited(tmp_path, REMOVALS[item])
    assert said.startswith("the sandbox failed its escape probe (")
    assert item in said.partition("(")[2].partition(")")[0].split(", ")


def test_every_item_has_a_removal(client):
    surveyed = box_module._survey(client, Path(escape.__file__).read_text(), Limits())
    assert {*surveyed, *box_module._OVERRUNS} == set(REMOVALS)


@pytest.mark.parametrize(
    "edit",
    [("harness", "[:300]", "[:299]"), ("escape", "1 << 18", "1 << 19"), *unrefused("ptrace")],
    ids=lambda edit: edit[0],
)
def test_the_digest_covers_the_code(box, tmp_path, edit):
    digest = probe_edited(tmp_path, [edit])
    assert len(digest) == 64 and digest != box.probe_digest


def test_the_digest_repeats_and_covers_the_limits(box):
    assert probe(Limits(cpu_seconds=10)) == box.probe_digest
    with pytest.raises(SandboxError, match=f"not {box.probe_digest}"):
        Sandbox(box.probe_digest, Limits(cpu_seconds=11)).__enter__()
