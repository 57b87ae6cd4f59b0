import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox import Limits, Result, Sandbox, SandboxError, boundary
from sandbox.client import MAX_SOURCE
from schemas.errors import Invalid


def test_the_program_runs_then_the_setup_then_each_expression(box):
    result = box.run("class Node: size = 2", ["root.size", "root.size + 1"], "root = Node()")
    assert result == Result("ok", (2, 3))


@pytest.mark.parametrize(
    ("program", "status", "detail"),
    [
        ("def f(:", "error", "SyntaxError"),
        ("assert False", "error", "AssertionError"),
        ("input()", "error", "EOFError"),
        ("'\ud800'", "error", "UnicodeEncodeError"),
        ("def f(): f()\nf()", "error", "RecursionError"),
        ("raise ValueError('a\\n\\x1b[2J')", "error", "ValueError: a \\x1b[2J"),
        ("class E(Exception): __str__ = None\nraise E", "error", "E"),
        ("import msgspec", "error", "ModuleNotFoundError"),
        ("exit(0)", "exited", "SystemExit: 0"),
        ("import os; os._exit(0)", "exited", "exit code 0"),
        ("import os; os._exit(137)", "exited", "exit code 137"),
        ("import os; os.close(3)", "exited", "no result"),
        ("import ctypes; ctypes.string_at(0)", "exited", "exit code 139"),
    ],
    ids=ascii,
)
def test_a_failing_program_is_a_result(box, program, status, detail):
    result = box.run(program, ["1"])
    assert (result.status, result.values) == (status, ())
    assert detail in result.detail


def test_a_program_past_the_size_limit_is_not_run(box):
    assert box.run("#" * MAX_SOURCE, ["1"]).status == "error"
    assert box.run("#" * (MAX_SOURCE - 1), ["1"]).status == "ok"


def test_printing_neither_disturbs_nor_forges_a_result(box):
    forgery = """
import os, sys
report = sys.modules['__main__'].encode
for descriptor in (1, 2):
    os.write(descriptor, report('ok') + report(42))
"""
    assert box.run(forgery + "print('é' * 10**6); sys.stdout.close()", ["1"]).values == (1,)
    assert box.run(forgery + "os._exit(0)", ["1"]).status == "exited"


def test_ordinary_programs_find_what_they_need(box):
    program = """
import array, asyncio, bisect, cmath, collections, copy, dataclasses, datetime, decimal, fractions
import functools, hashlib, heapq, itertools, json, math, operator, random, re, statistics, string
import sys, tempfile, threading, typing, unicodedata, zlib

@dataclasses.dataclass
class Pair:
    left: "int"

def depth(n):
    return n and 1 + depth(n - 1)

sys.setrecursionlimit(10**6)
threading.stack_size(64 << 20)
found = []
thread = threading.Thread(target=lambda: found.append(depth(50_000)))
thread.start()
thread.join()
with tempfile.TemporaryFile() as file:
    file.write(b"x")
if __name__ == "__main__":
    input()
"""
    calls = ["found", "Pair(1).left", "asyncio.run(asyncio.sleep(0, 5))", "hashlib.md5().name"]
    assert box.run(program, calls) == Result("ok", ([50_000], 1, 5, "md5"))


def test_set_order_repeats(box):
    first, second = (box.run("", ["list(set('abcdefghijklm'))"]) for _ in range(2))
    assert first == second and first.status == "ok"


def test_nothing_of_the_caller_is_visible(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "marker")
    (tmp_path / "secret").touch()
    paths = [str(tmp_path / "secret"), __file__, "/etc/passwd", "/bin/sh", "/bwrap", "/../bwrap"]
    calls = [f"[path for path in {paths} if os.path.exists(path)]"]
    calls += ["'marker' in open('/proc/1/environ').read()", "os.uname().nodename"]
    with Sandbox() as box:
        assert box.run("import os", calls).values == ([], False, "sandbox")


def test_the_network_namespace_is_empty_and_cannot_be_changed(box):
    interfaces = "[line.split()[0] for line in open('/proc/net/dev')][2:]"
    writable = "os.access('/proc/sys/net/core/somaxconn', os.W_OK)"
    names, may_write = box.run("import os", [interfaces, writable]).values
    assert "lo:" in names and not any(name.startswith(("en", "eth", "ib")) for name in names)
    assert not may_write


def test_every_listed_system_call_is_refused(box):
    column = ["x86_64", "aarch64"].index(os.uname().machine)
    numbers = {name: row[column] for name, row in boundary.REFUSED.items()}
    del numbers["vfork"]  # could not be survived if it were allowed
    program = """
import ctypes
def call(number):
    return ctypes.CDLL(None, use_errno=True).syscall(number, -1, -1, -1, -1), ctypes.get_errno()
"""
    calls = [f"call({number})" for number in numbers.values() if number is not None]
    assert set(box.run(program, calls).values) == {(-1, 1)}


def test_threads_share_a_sandbox_and_nothing_else(box):
    def run(number):
        return box.run(f"import os; open('{number}', 'w')", ["os.listdir()"]).values

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, range(40))) == [([str(number)],) for number in range(40)]


def test_a_sandbox_outlives_the_thread_that_opened_it_but_not_its_block():
    box = Sandbox()
    opener = threading.Thread(target=box.__enter__)
    opener.start()
    opener.join()
    assert box.run("", ["1"]).values == (1,)
    box.__exit__()
    with pytest.raises(SandboxError, match="not open"):
        box.run("", ["1"])


@pytest.mark.parametrize(
    "limit", [{"disk_bytes": 0}, {"memory_bytes": 1e9}, {"cpu_seconds": float("nan")}], ids=str
)
def test_a_meaningless_limit_is_refused(limit):
    with pytest.raises(Invalid, match=next(iter(limit))):
        Limits(**limit)
