"""Copies Bubblewrap and a minimal Python into the keeper's stage.

Copies, unlike binds, need one mount in all, and stay readable once root has given up its id.
"""

import os
import py_compile
import re
import subprocess
import sys
from collections.abc import Collection
from io import FileIO

# Installed packages, build files, and what serves only a terminal, a display or a network.
_LEFT_OUT = re.compile(
    r"(site-packages|dist-packages|config-.*|sitecustomize|ensurepip|venv"
    r"|distutils|lib2to3|pydoc_data|idlelib|turtledemo|_?test(s|capi|internalcapi)?|_?tkinter"
    r"|_?curses.*|readline|_?g?dbm|_ssl|_uuid|_?crypt|nis|_codecs_..)(\..*)?"
    r"|.*\.opt-\d\.pyc"
)


def stage_bubblewrap(bwrap: str, root: str) -> None:
    _stage_executable(bwrap, root, "bwrap")


def stage_python(root: str, harness: str) -> None:
    """Make `root` a file system with /python, its standard library, and /harness.pyc."""
    version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    library = f"{root}/{sys.platlibdir}/{version}"
    _copy_folder(os.path.dirname(os.__file__), library)
    # Extension modules are probed where they came from: some find libraries relative to that.
    extensions = [
        entry.path
        for folder in sys.path
        if folder.endswith("/lib-dynload") and os.path.isdir(folder)
        for entry in os.scandir(folder)
        if entry.name.endswith(".so") and not _LEFT_OUT.fullmatch(entry.name)
    ]
    _stage_executable(os.path.realpath(sys.executable), root, "python", extensions)
    py_compile.compile(harness, f"{root}/harness.pyc", "harness", doraise=True)
    os.chmod(f"{root}/harness.pyc", 0o444)


def _stage_executable(path: str, root: str, name: str, plugins: Collection[str] = ()) -> None:
    """Copy `path` to root/name, its loader to where it expects it, and libraries to root/lib."""
    _copy(path, f"{root}/{name}")
    os.makedirs(f"{root}/lib", exist_ok=True)
    # Asked in this way, the loader lists what it would load and runs nothing.
    trace = {**os.environ, "LD_TRACE_LOADED_OBJECTS": "1"}
    # By bare name, as LD_PRELOAD cannot spell a folder that has a space in it.
    trace["LD_PRELOAD"] = ":".join(map(os.path.basename, plugins))
    folders = [*set(map(os.path.dirname, plugins)), os.environ.get("LD_LIBRARY_PATH", "")]
    trace["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    listing = subprocess.run([path], env=trace, capture_output=True).stdout
    for soname, found in re.findall(r"^\t(?:(\S+) => )?(/.*) \(0x", os.fsdecode(listing), re.M):
        if found in plugins:
            continue
        if re.match(r"ld[-.]", os.path.basename(found)):
            target = root + (soname if soname.startswith("/") else found)
            os.makedirs(os.path.dirname(target), exist_ok=True)
        else:
            target = f"{root}/lib/{os.path.basename(found)}"
        _copy(found, target)


def _copy_folder(source: str, target: str) -> None:
    os.makedirs(target)
    for entry in os.scandir(source):
        if _LEFT_OUT.fullmatch(entry.name):
            continue
        if entry.is_dir():
            _copy_folder(entry.path, f"{target}/{entry.name}")
        elif entry.name.endswith((".py", ".pyc", ".so")) and os.access(entry, os.R_OK):
            _copy(entry.path, f"{target}/{entry.name}")


def _copy(source: str, target: str) -> None:
    """Keeps the time, by which Python knows that a .pyc is current, and never the mode."""
    with FileIO(source) as reader, FileIO(target, "w") as writer:
        while os.sendfile(writer.fileno(), reader.fileno(), None, 1 << 30):
            pass
        os.chmod(writer.fileno(), 0o555)
        os.utime(writer.fileno(), ns=(0, os.stat(reader.fileno()).st_mtime_ns))
