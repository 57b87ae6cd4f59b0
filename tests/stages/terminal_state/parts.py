"""What several of the tests build."""

from functools import cache

from schemas.canonical import encode
from stages.terminal_state.generator import generate
from stages.terminal_state.records import Shape
from stages.terminal_state.settings import Generated

SHAPE = Shape(slots=5, types=3, values=6, relations=2, edge_cap=3)


@cache
def sets(training=12, held_out=12):
    return generate(Generated(seed=5, sets=training, edits=3), SHAPE, held_out)


def board_text(some):
    return "".join(encode(one).decode() + "\n" for one in some)
