"""Descriptions of work: a stage function or a command, with its arguments."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict, Unpack, overload

import msgspec
from msgspec.structs import replace

from runner import parameters
from runner.refs import Ref
from runner.units import parse_size, parse_time
from schemas.errors import Invalid
from schemas.plan import Resources

PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([A-Za-z_]\w*)\}")
JOB_PLACEHOLDERS = ("out", "scratch", "shard", "shards")


class Options(TypedDict, total=False):
    """Given to `@stage` or `command`, and overridden by `x.add`."""

    cpus: int
    gpus: int
    mem: str
    time: str
    disk: str
    inodes: int
    code: Sequence[str]
    sandbox: bool
    preload: Sequence[str]


class Call(msgspec.Struct, frozen=True):
    kind: Literal["function", "gate", "command", "seed"]
    target: tuple[str, ...]
    refs: tuple[Ref, ...]
    parameters: dict[str, Any]
    options: Options


class StageFunction:
    """Calling it only describes a job. `function` is the code itself."""

    def __init__(self, function: Callable[..., object], options: Options) -> None:
        if not inspect.isfunction(function) or function.__qualname__ != function.__name__:
            raise Invalid(f"@stage needs a function at the top level of a module, not {function!r}")
        self.function, self.options = function, options
        functools.update_wrapper(self, function)

    def __call__(self, *args: object, **kwargs: object) -> Call:
        name = self.function.__name__
        signature = inspect.signature(self.function)
        arguments = list(signature.parameters.values())
        if not arguments or any(
            each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL, each.VAR_KEYWORD)
            for each in arguments[1:]
        ):
            raise Invalid(f"stage function {name} must take the job, then only named arguments")
        try:
            bound = signature.replace(parameters=arguments[1:]).bind(*args, **kwargs)
        except TypeError as error:
            raise Invalid(f"stage function {name}: {error}") from None
        bound.apply_defaults()
        refs, values = _sort_arguments(name, bound.arguments)
        for key, data in values.items():
            parameters.check_return_trip(self.function, key, bound.arguments[key], data)
        return Call("function", (self.function.__module__, name), refs, values, self.options)


@overload
def stage(function: Callable[..., object], /) -> StageFunction: ...
@overload
def stage(**options: Unpack[Options]) -> Callable[[Callable[..., object]], StageFunction]: ...
def stage(
    function: Callable[..., object] | None = None, /, **options: Unpack[Options]
) -> StageFunction | Callable[[Callable[..., object]], StageFunction]:
    """Mark a function as a stage: `@stage`, or `@stage(gpus=1, mem="64G", time="2h")`."""
    resources(options, "@stage")
    if function is None:
        return lambda function: StageFunction(function, options)
    return StageFunction(function, options)


def command(words: Sequence[str], /, **arguments: Any) -> Call:
    """A stage that runs any program, without a shell.

    In `words`, `{name}` stands for the keyword argument of that name, or for the job's `out`,
    `scratch`, `shard` or `shards`. Keywords that name an option are options.
    """
    if isinstance(words, str) or not words or not all(isinstance(word, str) for word in words):
        raise Invalid('command takes a list of words, as in ["python", "train.py", "{data}"]')
    options: Any = {key: arguments.pop(key) for key in Options.__annotations__ if key in arguments}
    used = {found[1] for word in words for found in PLACEHOLDER.finditer(word) if found[1]}
    for name in sorted(used - {*arguments, *JOB_PLACEHOLDERS}):
        raise Invalid(
            f"command {words[0]}: nothing fills {{{name}}}; pass it, or double the braces"
        )
    for name in sorted(arguments):
        if name not in used or name in JOB_PLACEHOLDERS:
            raise Invalid(f"command {words[0]}: {name}= is no option and fills no placeholder")
    return Call("command", tuple(words), *_sort_arguments(words[0], arguments), options)


def resources(options: Options, what: str) -> Resources:
    """Check every option, and return those that are resources."""
    for name in sorted(options.keys() - Options.__annotations__.keys()):
        raise Invalid(f"{what}: no option {name}; there are {', '.join(Options.__annotations__)}")
    for name in ("code", "preload"):
        if not all(isinstance(each, str | PathLike) for each in listed(options.get(name, ()))):
            raise Invalid(f'{what}: {name} takes a list of names, as in {name}=["name"]')
    return Resources(
        cpus=whole(options.get("cpus", 1), f"{what}: cpus", 1),
        gpus=whole(options.get("gpus", 0), f"{what}: gpus", 0),
        inodes=whole(options.get("inodes", 0), f"{what}: inodes", 0),
        mem=parse_size(options["mem"], f"{what}: mem") if "mem" in options else 0,
        disk=parse_size(options["disk"], f"{what}: disk") if "disk" in options else 0,
        seconds=parse_time(options["time"], f"{what}: time") if "time" in options else 0,
    )


def whole(value: object, what: str, least: int, most: int = 10**9) -> int:
    if type(value) is not int or not least <= value <= most:
        raise Invalid(f"{what}={value!r} must be a whole number from {least} to {most:,}")
    return value


def listed(value: Any) -> list[Any]:
    """One item written without its brackets means a list of one."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _sort_arguments(
    owner: str, arguments: Mapping[str, object]
) -> tuple[tuple[Ref, ...], dict[str, Any]]:
    """References, alone or in a list or dict, are inputs; all else is a parameter."""
    refs: list[Ref] = []
    values = {}
    for name, value in arguments.items():
        places: Mapping[Any, Any] = {None: value}
        if isinstance(value, list | tuple):
            places = dict(enumerate(value))
        elif isinstance(value, dict) and all(isinstance(key, str) for key in value):
            places = value
        if places and all(isinstance(item, Ref) for item in places.values()):
            refs += [
                replace(ref, edge=replace(ref.edge, argument=name, key=key))
                for key, ref in places.items()
            ]
        else:
            values[name] = parameters.plain(value, f"{owner}: parameter {name}")
    return tuple(refs), values
