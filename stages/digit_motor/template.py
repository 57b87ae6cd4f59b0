"""What `cas-run init digit-motor` writes."""

from pathlib import Path

from cas import Store
from stages.common.template import template_files, write_files
from stages.digit_motor.settings import PROTOCOL
from stages.r12.settings import SMALL

_REGIMES = (
    {"width": 3, "high": 699, "teach": 2000, "fit": 2500, "score": 60},
    {"width": 3, "low": 700, "high": 999, "score": 20},
    {"width": 4, "high": 6999, "score": 20},
    {"teach": 0, "fit": 0, "score": 0},
    {"score": 0},
)

# Sized for minutes on two cores, by time and training loss. The motor's shape, the seeds and the
# thresholds stay as they are.
_SMALL = {
    **SMALL,
    "trunk.layers": 3,
    **{f"board.regimes.{n}.{k}": v for n, each in enumerate(_REGIMES) for k, v in each.items()},
    "teach.updates": 350,
    "teach.batch": 16,
    "teach.learning_rate": 3e-3,
    "teach.rivals": 512,
    "motor.updates": 240,
    "motor.batch": 64,
    "motor.learning_rate": 1e-3,
    "evaluation.new_tokens": 8,
    "compute.trunk.cpus": 2,
}


def write(folder: Path, store: Store, *, small: bool, fast: bool) -> None:
    """The motor needs a decoding loop of its own, so `fast` changes nothing."""
    evaluator = PROTOCOL.with_name("evaluator.py").read_text(encoding="utf-8")
    files = template_files(PROTOCOL, _SMALL if small else {})
    write_files(folder, files | {"evaluator.py": evaluator})
