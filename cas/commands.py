"""What both commands share: printing results, and ending each failure with one message."""

import io
import os
import signal
import sys
from collections.abc import Iterable
from typing import NoReturn

import click

from cas.errors import describe
from cas.progress import Progress
from schemas.errors import Error
from schemas.text import printable


def run(group: click.Command) -> None:
    """Never returns: exits with the command's code. Shell completion works as in click."""
    _repair_streams()
    try:
        code = group.main(standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        _fail("interrupted", 128 + signal.SIGINT)
    except Error as error:
        _fail(str(error), error.exit_code)
    except BrokenPipeError:
        _drop_output()
        sys.exit(1)
    except OSError as error:
        _fail(describe(error), 1)
    sys.exit(code if isinstance(code, int) else 0)


def show(as_json: bool, result: object, lines: Iterable[str]) -> None:
    """Print a command's result, as JSON or for people."""
    if isinstance(progress := click.get_current_context().obj, Progress):
        progress.clear()
    if as_json:
        import json  # unlike msgspec, it can spell a name that is not UTF-8

        import msgspec

        click.echo(json.dumps(msgspec.to_builtins(result)))
    else:
        sys.stdout.flush()
        sys.stdout.buffer.writelines(f"{printable(text)}\n".encode() for text in lines)
        sys.stdout.flush()


def _repair_streams() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # the caller closed it
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    # Under PYTHONUNBUFFERED a write that a full disk cuts short raises nothing.
    if isinstance(getattr(raw := sys.stdout, "buffer", None), io.FileIO):
        sys.stdout = open(raw.fileno(), "w", 1, raw.encoding, raw.errors, closefd=False)  # noqa: SIM115


def _fail(message: str, code: int) -> NoReturn:
    try:
        sys.stdout.flush()
    except OSError:
        _drop_output()
    click.echo(f"error: {printable(message)}", err=True)
    sys.exit(code)


def _drop_output() -> None:
    """Python flushes stdout again as it exits, and would complain aloud."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
