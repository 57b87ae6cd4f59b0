"""Carries a parameter through the plan's JSON, and refuses one that would not come out the same."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, get_type_hints

import msgspec

from runner.refs import Ref
from schemas.errors import Invalid
from schemas.plan import Stage

MAX_DEPTH = 32


def plain(value: object, what: str) -> Any:
    """A parameter as JSON data."""
    try:
        _refuse_inexact(value, what, 0)
        return msgspec.json.decode(msgspec.json.encode(value))
    except (TypeError, ValueError) as error:
        raise Invalid(
            f"{what} cannot go into a plan ({error}); use numbers, text, lists, dicts, "
            "dataclasses or msgspec structs, and pin(...) for a file"
        ) from None


def check_return_trip(function: Callable[..., object], name: str, value: object, data: Any) -> None:
    if not _same(value, back := typed(function, name, data)):
        raise Invalid(
            f"{function.__name__}: parameter {name} would reach the job as {back!r:.80}, not as "
            f"{value!r:.80}; annotate it with its exact type"
        )


def typed(function: Callable[..., object], name: str, data: Any) -> object:
    """JSON data as the parameter's annotation describes it, where JSON can fill that type."""

    def only_this() -> None: ...

    function = inspect.unwrap(function)
    only_this.__annotations__ = {name: function.__annotations__.get(name, Any)}
    try:
        hint = get_type_hints(only_this, function.__globals__)[name]
        return None if data is None else msgspec.json.decode(msgspec.json.encode(data), type=hint)
    except (NameError, TypeError):
        return data
    except msgspec.ValidationError as error:
        raise Invalid(f"parameter {name} does not fit its annotation: {error}") from None


def key_orders(data: Any) -> Iterator[tuple[str, ...]]:
    """The keys of each dict as written, which the canonical encoding would lose."""
    if isinstance(data, dict):
        yield tuple(data)
    for item in _parts(data):
        yield from key_orders(item)


def of(stage: Stage) -> dict[str, Any]:
    """A stage's parameters, with every dict in the order that it was written in."""
    orders = iter(stage.key_orders)

    def restored(data: Any) -> Any:
        if isinstance(data, dict):
            return {key: restored(data[key]) for key in next(orders, data)}
        return [restored(item) for item in data] if isinstance(data, list) else data

    return dict(restored(stage.parameters))


def _refuse_inexact(value: object, what: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise Invalid(f"{what} nests more than {MAX_DEPTH} deep; pin it as a file instead")
    if isinstance(value, float) and not math.isfinite(value):
        raise Invalid(f"{what} holds {value}; a plan takes finite numbers only")
    if isinstance(value, set | frozenset):
        raise Invalid(f"{what} holds a set, which has no fixed order; pass a sorted list")
    if isinstance(value, Ref) or type(value).__module__ == "runner.calls":
        raise Invalid(
            f"{what} mixes inputs with values, or is a call that was not added; pass what "
            "pin(...) and x.add(...) return, alone or in a flat list or dict"
        )
    for item in _parts(value):
        _refuse_inexact(item, what, depth + 1)


def _same(given: Any, back: Any) -> bool:
    """Equal, but for a plain tuple that has become a list or the reverse."""
    if not (parts := list(_parts(given))):
        return bool(given == back) or (given in ((), []) and back in ((), []))
    if isinstance(given, dict):
        alike = isinstance(back, dict) and list(given) == list(back)
    else:
        alike = type(given) is type(back) or {type(given), type(back)} == {list, tuple}
    return alike and all(map(_same, parts, _parts(back)))


def _parts(value: object) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.astuple(value)
    if hasattr(value, "__dataclass_fields__"):
        return [getattr(value, field) for field in value.__dataclass_fields__]
    return value if isinstance(value, list | tuple) else ()
