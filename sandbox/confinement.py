"""Job confinement: a view of the file system in which a job cannot make certain mistakes."""

from collections.abc import Sequence
from pathlib import Path

from sandbox.bubblewrap import SandboxError, bwrap_path, cannot_start

_MAX_ARGUMENTS = 9000  # Bubblewrap's own limit


def confine(
    argv: Sequence[str],
    *,
    hide: Sequence[Path] = (),
    read_only: Sequence[tuple[Path, Path]] = (),
    writable: Sequence[Path] = (),
) -> list[str]:
    """The command line that runs `argv` with other mounts and nothing else changed.

    Hidden folders become empty and read-only, hidden files unreadable. Then `writable` paths come
    back, even inside a hidden folder. Last, each `read_only` source appears at its target.

    The command dies with the thread that starts it. If signal N kills it, it exits with 128 + N.
    """
    hidden = {path.resolve() for path in hide if path.exists()}
    outermost = sorted(path for path in hidden if hidden.isdisjoint(path.parents))
    folders = [path for path in outermost if path.is_dir()]

    # A fresh /proc, or any further namespace, would stop the program sandbox from nesting.
    options: list[str | Path] = ["--die-with-parent", "--dev-bind", "/", "/"]
    options += ["--bind", "/proc", "/proc"]
    for path in outermost:
        options += ["--tmpfs", path] if path in folders else ["--ro-bind", "/dev/null", path]
    for path in writable:
        options += ["--bind", path.resolve(), path.resolve()]
    for source, target in read_only:
        options += ["--ro-bind", source.resolve(), target.resolve()]
    for path in folders:
        options += ["--remount-ro", path]

    command = [str(part) for part in (bwrap_path(), *options, "--", *argv)]
    if len(command) > _MAX_ARGUMENTS:
        raise SandboxError(
            f"a job needs {len(read_only):,} read-only mounts, and Bubblewrap takes fewer than "
            f"{_MAX_ARGUMENTS // 3:,}; give the job fewer large files, or split it into shards"
        )
    return command


def check_confinement() -> None:
    """Raise SandboxError unless `confine` works here."""
    import subprocess  # as slow to import as all the rest of the package

    command = confine([str(bwrap_path()), "--version"])
    try:
        done = subprocess.run(command, capture_output=True, timeout=300)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise cannot_start(str(error)) from None
    if done.returncode:
        raise cannot_start(done.stderr.decode(errors="replace"))
