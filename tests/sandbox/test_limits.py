"""Every flood here ends by itself, even if the limit that it tests is broken."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox import Limits, SandboxError
from sandbox import client as client_module
from tests.sandbox.support import (
    PROJECT,
    announced,
    descendants,
    eventually,
    processes,
    programs,
    python,
)

IMPORTS = "import ctypes, os, resource, signal, sys, threading, time\n"
SMALL = {"memory_bytes": 128 << 20, "disk_bytes": 1 << 20, "output_bytes": 1 << 20, "files": 50}
SPIN = "while time.process_time() < 5: pass"
NAP = "time.sleep(30)"
NO_DEATH_SIGNAL = "ctypes.CDLL(None).prctl(1, 0)"
ANNOUNCE = "open('running', 'w').close()"
FLOODS = {
    "one allocation": ("bytearray(300 << 20)", "memory", ""),
    "small objects": ("x = None\nfor _ in range(300_000): x = x, bytes(900)", "memory", ""),
    "raised limit": ("resource.setrlimit(resource.RLIMIT_AS, (-1, -1))", "error", "ValueError"),
    "processes": ("for _ in range(4): os.fork()", "error", "PermissionError"),
    "spawn": ("os.posix_spawn('/python', ['python', '-V'], {})", "error", "PermissionError"),
    "threads": (
        "threading.stack_size(1 << 18)\n"
        "for _ in range(100): threading.Thread(target=time.sleep, args=[30]).start()",
        "error",
        "can't start new thread",
    ),
    "one file": ("open('a', 'wb').write(bytes(8 << 20))", "error", "OSError"),
    "disk": ("for n in range(40): open(str(n), 'wb').write(bytes(1 << 18))", "error", "No space"),
    "inodes": ("for n in range(500): os.mkdir(str(n))", "error", "No space"),
    "/dev": ("open('/dev/a', 'w')", "error", "Read-only"),
    "descriptors": ("[os.pipe() for _ in range(200)]", "error", "Too many open files"),
    "stdout": ("for _ in range(10**5): print('x' * 999)", "output", "printed"),
    "stderr": ("for _ in range(10**5): os.write(2, bytes(999))", "output", "printed"),
    "report": ("for _ in range(10**5): os.write(3, bytes(999))", "output", "reported"),
    "value": ("x = 'x' * 10**5\nfor _ in range(10): x = [x, x]", "output", "too large"),
}
IDLERS = {
    "sleep": NAP,
    "naps": "for _ in range(3000): time.sleep(0.01)",
    "chatter": "for _ in range(3000): time.sleep(0.01); print(flush=True)",
    "deadlock": "threading.Event().wait(30)",
    "closed pipes": f"os.closerange(0, 9); {NAP}",
    "no death signal": f"{NO_DEATH_SIGNAL}; {NAP}",
    "false name": f"ctypes.CDLL(None).prctl(15, b') R 1 1'); {NAP}",
    "stop": f"os.kill(0, signal.SIGSTOP); {NAP}",
    "main thread gone": "threading.Thread(target=time.sleep, args=[30]).start()\n"
    "ctypes.CDLL(None).syscall({'x86_64': 60, 'aarch64': 93}[os.uname().machine], 0)",
}


@pytest.fixture
def run(client):
    def run(program, **limits):
        return client.run(IMPORTS + "x = 1\n" + program, ["x"], "", Limits(**limits))

    yield run
    assert programs(os.getpid(), (b"/python\0", b"bwrap\0")) == []
    assert run("").values == (1,)


@pytest.mark.parametrize("name", FLOODS)
def test_a_flood_is_stopped(run, name):
    program, status, detail = FLOODS[name]
    result = run(program, **SMALL)
    assert result.status == status and detail in result.detail


@pytest.mark.parametrize("name", IDLERS)
def test_a_program_that_only_waits_is_stalled(run, name):
    assert run(IDLERS[name], sleep_seconds=0.1).status == "stalled"


def test_cpu_time_is_limited(run):
    assert (
        run(f"signal.signal(signal.SIGXCPU, signal.SIG_IGN)\n{SPIN}", cpu_seconds=0.2).status
        == "cpu"
    )


def test_a_thread_left_running_delays_nothing(run):
    assert run("threading.Thread(target=time.sleep, args=[30]).start()").status == "ok"


def test_starved_programs_are_neither_stalled_nor_out_of_time(run):
    # Together on one core, each takes longer by the clock than both of its limits.
    core = min(os.sched_getaffinity(0))
    program = f"os.sched_setaffinity(0, [{core}])\nwhile time.process_time() < 0.15: pass"
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda _: run(program, cpu_seconds=0.6, sleep_seconds=0.05), range(8))
        assert [result.status for result in results] == ["ok"] * 8


def test_a_suspended_program_is_not_stalled(run):
    program = f"{ANNOUNCE}\nwhile os.path.exists('running'): pass"
    with ThreadPoolExecutor() as pool:
        result = pool.submit(run, program, sleep_seconds=0.05)
        pid = announced(os.getpid())
        os.kill(pid, signal.SIGSTOP)
        time.sleep(0.3)
        os.unlink(f"/proc/{pid}/cwd/running")
        os.kill(pid, signal.SIGCONT)
        assert result.result().status == "ok"


def test_a_program_killed_from_outside_is_not_blamed(run):
    program = f"{ANNOUNCE}\nwhile os.path.exists('running'): time.sleep(0.01)"
    with ThreadPoolExecutor() as pool:
        result = pool.submit(run, program, sleep_seconds=60)
        first = announced(os.getpid())
        os.kill(first, signal.SIGKILL)
        eventually(lambda: first not in processes())
        os.unlink(f"/proc/{announced(os.getpid())}/cwd/running")
        assert result.result().status == "ok"


def test_a_machine_out_of_memory_is_no_verdict(run, monkeypatch):
    monkeypatch.setattr(client_module, "_oom_kills", iter(range(2)).__next__)
    with pytest.raises(SandboxError, match="ran out of memory"):
        run("os._exit(137)")


@pytest.mark.parametrize("victim", ["caller", "keeper"])
def test_a_kill_leaves_no_process_and_no_file(tmp_path, victim):
    program = f"{IMPORTS}{NO_DEATH_SIGNAL}; {ANNOUNCE}; {NAP}; {NAP}; {NAP}; {NAP}; {NAP}"
    code = f"""
import sandbox
with sandbox.Sandbox(None, sandbox.Limits(sleep_seconds=999)) as box:
    try:
        print(box.run({program!r}))
    except sandbox.SandboxError as error:
        print(error)
"""
    environment = {**os.environ, "TMPDIR": str(tmp_path), "HOME": str(tmp_path)}
    with subprocess.Popen(python(code), cwd=PROJECT, env=environment, stdout=-1) as caller:
        announced(caller.pid)
        started = descendants(caller.pid)
        _, keeper, *_ = started  # parents come first, and the very first is its Bubblewrap
        os.kill(caller.pid if victim == "caller" else keeper, signal.SIGKILL)
        eventually(lambda: started.keys().isdisjoint(processes()))
        assert victim == "caller" or b"stopped answering" in caller.stdout.read()
    assert list(tmp_path.iterdir()) == []
