import os
import subprocess
from pathlib import Path

import pytest

from sandbox import SandboxError, confine
from tests.sandbox.support import descendants, eventually, output, processes, python


def attempts(script, **mounts):
    """Which lines of a shell script succeed in confinement."""
    lines = [f"({line}) >/dev/null 2>&1; echo $?" for line in script]
    codes = output(confine(["sh", "-c", "\n".join(lines)], **mounts)).split()
    return {line: code == "0" for line, code in zip(script, codes, strict=True)}


@pytest.mark.parametrize("name", ["store", "link"])
def test_a_job_sees_its_inputs_and_its_scratch_but_not_the_store(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("store/scratch").mkdir(parents=True)
    Path("link").symlink_to(tmp_path / "store")
    for file in ("store/object", "store/sealed", "original"):
        Path(file).write_text("kept")
    store = tmp_path / name
    expected = {
        f"cat {store}/sealed": False,
        f"cat {tmp_path}/original": False,
        f"touch {store}/lost": False,
        f"grep kept {store}/scratch/input": True,
        f"echo changed > {store}/scratch/input": False,
        f"echo made > {store}/scratch/out": True,
    }
    assert expected == attempts(
        expected,
        hide=[store / "scratch", store, Path("original"), Path("absent")],
        writable=[store / "scratch"],
        read_only=[(store / "object", store / "scratch/input")],
    )
    assert Path("store/object").read_text() == "kept"
    assert Path("store/scratch/out").read_text() == "made\n"
    assert not Path("absent").exists()


def test_only_the_mounts_change(tmp_path):
    with open(tmp_path / "log", "w") as log:
        code = f"""
import os
print([os.readlink("/proc/self/ns/" + name) for name in ("pid", "net", "ipc")], os.getuid())
print(os.getcwd(), os.environ["PATH"], os.listdir("/dev"), os.fstat({log.fileno()}).st_ino)
"""
        options = {"pass_fds": [log.fileno()]}
        assert output(confine(python(code)), **options) == output(python(code), **options)


def test_a_job_dies_with_its_parent():
    job = confine(python("import time; print(flush=True); time.sleep(150)"))
    code = f"import subprocess; subprocess.run({job})"
    with subprocess.Popen(python(code), stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        started = descendants(parent.pid)
        parent.kill()
    assert len(started) == 2
    eventually(lambda: started.keys().isdisjoint(processes()))


def test_too_many_mounts_are_refused():
    with pytest.raises(SandboxError, match="3,000 read-only mounts"):
        confine(["true"], read_only=[(Path(os.devnull), Path(os.devnull))] * 3000)


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, sandbox; print({'msgspec', 'subprocess', 'ctypes'} & set(sys.modules))"
    assert output(python(code)) == "set()"
