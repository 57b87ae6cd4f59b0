"""What one program may use in the sandbox. The escape probe's digest covers it."""

from schemas.canonical import Frozen
from schemas.errors import Invalid


class Limits(Frozen, frozen=True):
    """None of these is wall time, so that a busy machine changes no verdict."""

    cpu_seconds: float = 10.0
    sleep_seconds: float = 5.0  # spent waiting for anything but a processor
    memory_bytes: int = 1 << 30  # address space
    threads: int = 16  # of the one process; it can start no other
    open_files: int = 64
    files: int = 1024  # in /tmp
    disk_bytes: int = 16 << 20  # in /tmp
    output_bytes: int = 16 << 20  # stdout and stderr together
    value_bytes: int = 4 << 20  # all the values that come back, encoded

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            kind, most = (int | float, 10_000) if name.endswith("_seconds") else (int, 1 << 40)
            # To tmpfs, a limit of zero means no limit.
            if not isinstance(value, kind) or not 0 < value <= most:
                raise Invalid(
                    f"sandbox limit {name} is {value!r}; "
                    f"give a number above 0 and at most {most:,}, whole unless it counts seconds"
                )
