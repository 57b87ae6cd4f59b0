"""Loading, prompting, fitting and decoding of language models.

Only `settings` may be imported while planning: every other module here imports torch.
"""

from collections.abc import Callable

# Called with the units done and the units in all.
Progress = Callable[[int, int], None]
# Where some characters of a text start and stop.
Span = tuple[int, int]


def overlap(one: Span, other: Span) -> bool:
    return one[0] < other[1] and other[0] < one[1]
