"""Names the code that a job runs from."""

from cas.manifest import line
from runner import Job
from schemas.canonical import sha256

MANIFEST = "source.sha256"


def bind_source(job: Job) -> str:
    """Write a `sha256sum` manifest of the job's code snapshot, and return the manifest's digest."""
    files = (path for path in job.code.rglob("*") if path.is_file() and path.suffix != ".pyc")
    named = sorted((path.relative_to(job.code).as_posix(), path) for path in files)
    manifest = "".join(
        f"{line(sha256(path.read_bytes()), name)}\n" for name, path in named
    ).encode()
    (job.out / MANIFEST).write_bytes(manifest)
    return sha256(manifest)
