"""The same probe digest for every user, Python and Bubblewrap; a clear message where none runs."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from sandbox import SandboxError, bubblewrap, bwrap_path, check_confinement, probe
from tests.conftest import need
from tests.sandbox.support import PROBE, PROJECT, output, python

# Those that the package uses, each of which is in the manual of 0.4.0.
OPTIONS_OF_0_4_0 = """as-pid-1 bind cap-add cap-drop chdir dev-bind die-with-parent gid hostname
json-status-fd new-session proc remount-ro ro-bind seccomp tmpfs uid unshare-cgroup-try unshare-ipc
unshare-net unshare-pid unshare-user unshare-uts version"""
NESTED = f"""
import sandbox, subprocess, sys
sandbox.check_confinement()
subprocess.run(sandbox.confine([sys.executable, "-c", {PROBE!r}]))
"""


def as_a_user(code):
    """Root lends an ordinary user its Python and this project, even from a closed home folder."""
    if os.geteuid():
        return python(code)
    needed = [Path(path).resolve() for path in (sys.base_prefix, sys.prefix, PROJECT)]
    view = [bwrap_path(), "--dev-bind", "/", "/"]
    for folder in sorted({parent for path in needed for parent in path.parents}):
        view += ["--dir" if folder.stat().st_mode & 0o001 else "--tmpfs", folder]
    for path in needed:
        view += ["--ro-bind", path, path]
    drop = "import os; os.setgroups([]); os.setgid(54321); os.setuid(54321)\n"
    drop += f"os.execv({sys.executable!r}, {python(code)})"
    return [*view, *python(drop)]


@pytest.mark.parametrize("command", [python, as_a_user])
@pytest.mark.parametrize("code", [PROBE, NESTED], ids=["alone", "in a confined job"])
def test_root_and_users_get_the_same_digest(box, command, code):
    assert output(command(code)) == box.probe_digest


def test_a_closed_folder_an_odd_name_and_a_strict_umask_change_nothing(box, tmp_path):
    home = tmp_path / "my hôme"
    home.mkdir(0o700)
    for name in ("sandbox", "schemas"):
        shutil.copytree(PROJECT / name, home / name, copy_function=shutil.copyfile)
    shutil.copy(bwrap_path(), home)
    environment = {**os.environ, "PATH": str(home)}
    assert output(python(PROBE), cwd=home, env=environment, umask=0o077) == box.probe_digest


def test_only_options_of_bubblewrap_0_4_0_are_used():
    files = [path for path in (PROJECT / "sandbox").glob("*.py") if path.stem != "bubblewrap"]
    used = {name for path in files for name in re.findall(r"--([a-z][\w-]+)", path.read_text())}
    assert used == set(OPTIONS_OF_0_4_0.split())


@pytest.mark.parametrize("command", [python, as_a_user])
def test_a_real_bubblewrap_0_4_gives_the_same_digest(box, command):
    if not (old := os.environ.get("CAS_TEST_OLD_BWRAP")):
        pytest.skip("CAS_TEST_OLD_BWRAP does not name a bwrap 0.4")
    assert output([old, "--version"]).startswith("bubblewrap 0.4.")
    environment = {**os.environ, "PATH": os.path.dirname(old)}
    assert output(command(NESTED), env=environment) == box.probe_digest


def test_bwrap_may_be_a_wrapper_script(box, tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text(f'#!/bin/sh\n{bwrap_path()} "$@"\n')
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert probe() == box.probe_digest


def test_a_missing_bubblewrap_says_what_to_install(monkeypatch):
    monkeypatch.setattr(os, "access", lambda *arguments: False)
    with pytest.raises(SandboxError, match="apt install bubblewrap"):
        probe()


def test_user_namespaces_turned_off_say_what_to_ask_for():
    need(shutil.which("unshare"), "unshare")
    # The setting belongs to the namespace that unshare makes; the machine's own is untouched.
    off = "open('/proc/sys/user/max_user_namespaces', 'w').write('0')\n"
    said = output(["unshare", "--map-root-user", *python(off + PROBE)])
    assert said.startswith("Bubblewrap cannot start here (bwrap: ")
    assert "ask the administrator for `sysctl user.max_user_namespaces=" in said


@pytest.mark.parametrize(("setting", "request_"), [("1", "AppArmor profile"), ("0", "container")])
def test_other_hosts_get_their_own_remedy(tmp_path, monkeypatch, setting, request_):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text(f"{setting}\n")
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: Permission denied' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setattr(bubblewrap, "SYSCTL", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    for attempt in (probe, check_confinement):
        with pytest.raises(SandboxError, match=f"Permission denied.*administrator.*{request_}"):
            attempt()


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [("AS", 900 << 20, "`ulimit -H -v` is below"), ("FSIZE", 1 << 20, "no lower `ulimit -f`")],
)
def test_an_account_limit_below_ours_is_named(limit, value, message):
    lower = f"import resource; resource.setrlimit(resource.RLIMIT_{limit}, ({value}, {value}))"
    assert message in output(as_a_user(lower + PROBE))
