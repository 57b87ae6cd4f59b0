"""Keeps a job that was given a GPU from running on the CPU while its receipt names that GPU."""

import re
from importlib.util import find_spec
from pathlib import Path

from runner import Experiment, Job, stage
from schemas.errors import Invalid


def require_cuda(x: Experiment) -> None:
    """If a stage so far asks for a GPU, make `freeze` refuse a torch that could use none.

    It looks at the build and not for a card, so a login node gives the same answer.
    """
    if asking := [name for name, step in x.steps.items() if step.stage.resources.gpus]:
        x.add("cuda", check_build(asking=asking[0], built=has_cuda()), precheck=True)


def has_cuda() -> bool:
    """Read from torch's record of its build, since planning never imports torch."""
    spec = find_spec("torch")
    if not (spec and spec.origin):
        return False
    record = Path(spec.origin).with_name("version.py").read_text(encoding="utf-8")
    return bool(re.search(r"""^(cuda|hip)\b.*= *['"]""", record, re.MULTILINE))


@stage
def check_build(job: Job, *, asking: str, built: bool) -> None:
    """`built` is a parameter, so that a pass under another torch is not reused."""
    if not built:
        raise Invalid(
            f"stage {asking} asks for a GPU, but the torch installed here has no CUDA; install a "
            "CUDA build, or set gpus = 0 under [compute] in the settings"
        )
