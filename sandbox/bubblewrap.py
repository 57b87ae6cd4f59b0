"""Finds Bubblewrap, and explains why it would not start."""

import os
from pathlib import Path

from schemas.errors import Refused
from schemas.text import printable

# A file under /proc/sys, the value that blocks user namespaces, and the remedy.
_SWITCHES = (
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "an AppArmor profile that grants `userns` to bwrap, "
        "or for `sysctl kernel.apparmor_restrict_unprivileged_userns=0`",
    ),
    ("kernel/unprivileged_userns_clone", "0", "`sysctl kernel.unprivileged_userns_clone=1`"),
    ("user/max_user_namespaces", "0", "`sysctl user.max_user_namespaces=15000`"),
    ("user/max_net_namespaces", "0", "`sysctl user.max_net_namespaces=15000`"),
)
SYSCTL = Path("/proc/sys")


class SandboxError(Refused):
    """The sandbox itself failed. This says nothing about the program that was to run in it."""


def bwrap_path() -> Path:
    """The first `bwrap` on PATH, else the system's."""
    for folder in (*os.get_exec_path(), "/usr/bin"):
        path = Path(folder, "bwrap")
        if path.is_absolute() and os.access(path, os.X_OK) and path.is_file():
            return path
    raise SandboxError(
        "Bubblewrap (bwrap) is not on PATH; on Linux, install it with `apt install bubblewrap`, "
        "`dnf install bubblewrap` or, without root, `conda install -c conda-forge bubblewrap`"
    )


def cannot_start(said: str) -> SandboxError:
    """The error for a failed set-up, given what Bubblewrap printed."""
    remedy = (
        "unprivileged user namespaces (a container also needs `--security-opt seccomp=unconfined "
        "--security-opt apparmor=unconfined --security-opt systempaths=unconfined`, "
        "and `--cap-add SYS_ADMIN` if it runs as root)"
    )
    for name, blocking, request in _SWITCHES:
        switch = SYSCTL / name
        if os.access(switch, os.R_OK) and switch.read_text().strip() == blocking:
            remedy = request
            break
    said = printable(said.strip().rpartition("\n")[2]) or "it gave no reason"
    return SandboxError(
        f"Bubblewrap cannot start here ({said}); "
        f"if namespaces are turned off, ask the administrator for {remedy}"
    )
