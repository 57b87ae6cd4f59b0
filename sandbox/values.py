"""What comes back from a program."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "error", "exited", "cpu", "memory", "stalled", "output"]


@dataclass(frozen=True, eq=False)
class Opaque:
    """Stands for a value that is not plain data. It equals nothing, not even itself."""

    type_name: str
    truth: bool

    def __bool__(self) -> bool:
        return self.truth

    def __eq__(self, other: object) -> bool:
        return False

    __hash__ = object.__hash__


@dataclass(frozen=True)
class Result:
    """How a program ended. `values` has one entry per expression if `status` is "ok", else none."""

    status: Status
    values: tuple[object, ...] = ()
    detail: str = ""  # one printable line, such as "NameError: name 'f' is not defined"
