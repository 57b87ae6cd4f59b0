"""What `cas-run init er-cst` writes."""

from pathlib import Path

from cas import Store
from stages.common.template import template_files, write_files
from stages.er_cst.settings import PROTOCOL
from stages.r12.settings import SMALL

# Sized for minutes on two cores, by time and training loss. The thresholds stay the protocol's.
_SMALL = {
    **SMALL,
    "trunk.layers": 1,
    "board.rows.train": 1024,
    "board.rows.development": 256,
    "board.rows.confirmation": 256,
    "compiler.width": 64,
    "compiler.heads": 2,
    "compiler.layers": 3,
    "fit.compiler.epochs": 10,
    "fit.compiler.families": 2,
    "fit.compiler.updates": 1280,
    "fit.compiler.learning_rate": 3e-3,
    "fit.compiler.warmup": 20,
}


def write(folder: Path, store: Store, *, small: bool, fast: bool) -> None:
    write_files(folder, template_files(PROTOCOL, _SMALL if small else {}))
