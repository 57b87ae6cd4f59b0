"""Chooses between the GPU and the CPU, with no silent fall back."""

import os

from schemas.errors import Refused


def device_type(usable: bool) -> str:
    """Where a job computes, given `torch.cuda.is_available()`.

    Raises Refused if it was given a GPU that torch cannot use, as under too old a driver.
    """
    if not usable and os.environ.get("CUDA_VISIBLE_DEVICES", "") not in ("", "-1", "NoDevFiles"):
        raise Refused(
            "the job was given a GPU that torch cannot use; install a CUDA build of torch that "
            "suits this machine's driver"
        )
    return "cuda" if usable else "cpu"
