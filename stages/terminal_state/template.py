"""What `cas-run init terminal-state` writes."""

from pathlib import Path

from cas import Store
from stages.common.template import template_files, write_files
from stages.r12.settings import SMALL
from stages.terminal_state.settings import PROTOCOL

_GEOMETRY = {"width": 64, "layers": 2, "heads": 4, "rank": 16}

# Sized for minutes on two cores. The seeds, the evaluation and the thresholds stay as they are.
_SMALL = {
    **SMALL,
    "trunk.layers": 2,
    "packet.slots": 4,
    "packet.types": 3,
    "packet.values": 5,
    "packet.edge_cap": 3,
    "board.reader_sets": 600,
    "board.sets": 1500,
    "board.edits": 2,
    **{f"{part}.geometry.{k}": v for part in ("reader", "compiler") for k, v in _GEOMETRY.items()},
    "reader.batch": 32,
    "reader.fit.updates": 600,
    "reader.fit.learning_rate": 3e-3,
    "compiler.fit.updates": 1000,
    "compiler.fit.learning_rate": 3e-3,
    "compiler.fit.warmup": 50,
    "compiler.fit.decay": "cosine",
    "compute.replica.cpus": 1,
    "compute.replica.mem": "2G",
}


def write(folder: Path, store: Store, *, small: bool, fast: bool) -> None:
    """Nothing is decoded, so `fast` changes nothing."""
    write_files(folder, template_files(PROTOCOL, _SMALL if small else {}))
