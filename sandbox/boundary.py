"""What a program can see and do. Every option is one that Bubblewrap 0.4.0 has."""

import errno
import platform
import struct

from sandbox.bubblewrap import SandboxError

# The keeper's namespaces. It needs its capabilities to mount, and takes every program with it
# when it ends, because it is the first process of their enclosing PID namespace.
KEEPER = (
    "--unshare-pid --as-pid-1",
    "--unshare-net",
    "--cap-add ALL",
    "--dev-bind / /",
    "--chdir /",
)
KEEPER_OF_A_USER = "--unshare-user --uid 0 --gid 0"

# Root's programs run under an id that Debian reserves and no distribution hands out: any other
# process of the same user, such as a daemon that runs as nobody, could tamper with them.
UNPRIVILEGED_ID = 65533

# /runtime is in the keeper's stage, where none of the host's files are mounted. It already holds
# the devices and an empty /tmp: each further bind would cost every program time.
PROGRAM = (
    "--unshare-user --uid 1000 --gid 1000",
    "--unshare-pid --as-pid-1",
    "--unshare-ipc",
    "--unshare-uts --hostname sandbox",
    "--unshare-cgroup-try",
    "--cap-drop ALL",
    "--new-session",
    "--die-with-parent",
    "--dev-bind /runtime /",
    "--remount-ro /",
    "--proc /proc",
    "--chdir /tmp",
)

# Bubblewrap itself starts with this, so /proc/1/environ has nothing else to show.
ENVIRONMENT = {
    "HOME": "/tmp",
    "LC_ALL": "C",
    "LD_LIBRARY_PATH": "/lib",
    "MALLOC_ARENA_MAX": "1",  # an arena for each thread would use up the address space
    "PYTHONHASHSEED": "0",
    "PYTHONHOME": "/",
    "PYTHONUTF8": "1",
    "TZ": "UTC0",
}

# Refused system calls, with their numbers on x86-64 and on AArch64.
REFUSED = {
    # With one process, the limits on CPU time and memory are exact. So is the test for sleep.
    "fork": (57, None),
    "vfork": (58, None),
    # A namespace of its own would give the program capabilities, and a tmpfs of any size.
    "unshare": (272, 97),
    "setns": (308, 268),
    # These hold memory that no limit counts.
    "memfd_create": (319, 279),
    "shmget": (29, 194),
    "msgget": (68, 186),
    "semget": (64, 190),
    "mq_open": (240, 180),
    "vmsplice": (278, 75),
    # These reach, or use up, something that no namespace separates, such as vsock and keyrings.
    "socket": (41, 198),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "io_setup": (206, 0),
    "inotify_init": (253, None),
    "inotify_init1": (294, 26),
    "fanotify_init": (300, 262),
    "syslog": (103, 116),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "ptrace": (101, 117),
}
# Calls from here up (Linux 5.1: clone3, io_uring, the new mount calls, and x32) seem not to exist,
# so that the C library uses the older ones, whose arguments a filter can read.
FIRST_UNKNOWN = 424

# machine: its column in REFUSED, its AUDIT_ARCH constant, and its number for clone
_MACHINES = {"x86_64": (0, 0xC000003E, 56), "aarch64": (1, 0xC00000B7, 220)}
_CLONE_THREAD = 0x10000
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000


def seccomp_filter() -> bytes:
    """Classic BPF that refuses REFUSED, and every clone that is not a thread."""
    if platform.machine() not in _MACHINES:
        raise SandboxError(
            f"the sandbox has no system call filter for {platform.machine()}; "
            "score code on an x86-64 or AArch64 machine"
        )
    column, architecture, clone = _MACHINES[platform.machine()]
    numbers = [row[column] for row in REFUSED.values() if row[column] is not None]
    refuse = (_RETURN, 0, 0, _FAIL | errno.EPERM)
    # An instruction is: operation, how many to skip if true, how many if false, operand.
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 1, 0, architecture),
        refuse,
        (_LOAD, 0, 0, _NUMBER),
        (_IF_AT_LEAST, 0, 1, FIRST_UNKNOWN),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
        *(step for number in numbers for step in ((_IF_EQUAL, 0, 1, number), refuse)),
        (_IF_EQUAL, 0, 3, clone),
        (_LOAD, 0, 0, _FIRST_ARGUMENT),
        (_IF_ANY_BIT, 1, 0, _CLONE_THREAD),
        refuse,
        (_RETURN, 0, 0, _ALLOW),
    ]
    return b"".join(struct.pack("HBBI", *step) for step in program)
