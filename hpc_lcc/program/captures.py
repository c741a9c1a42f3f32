"""Finds data that a function captures, which would reach the workers as part of the function."""

import dis
import functools
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

import numpy as np

from hpc_lcc.errors import InputError
from hpc_lcc.program.marks import Marked


def refuse_captured_data(function: Any) -> None:
    """Refuse a function that refers to an array, a NumPy scalar or a list that is not marked public.

    Tracing alone would miss `int(secret[0])` and `for c in secrets`, which hand it plain Python numbers.
    """
    home = getattr(getattr(function, "func", function), "__module__", None)
    pending, seen = [("the function", function)], set()
    while pending:
        name, value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Marked):
            pending += [] if value.is_public else [(name, value.value)]
        elif isinstance(value, np.ndarray | np.generic) or (isinstance(value, list) and _has_numbers(value)):
            raise InputError(
                f"the function captures {name!r}, which every worker would see. Pass it as an argument to "
                "keep it secret, or wrap it in lcc.public(...)"
            )
        else:
            pending += _references(name, value, home)


def _has_numbers(items: list[Any]) -> bool:
    return any(
        isinstance(item, int | float | complex) or hasattr(item, "denominator")
        for item in items
        if not isinstance(item, Marked)
    )


def _references(name: str, value: Any, home: str | None) -> Iterator[tuple[str, Any]]:
    """What a value leads to. Code is followed within the function's own module only."""
    if isinstance(value, dict):
        yield from ((name, item) for item in value.values())
    elif isinstance(value, list | tuple | set | frozenset):
        yield from ((name, item) for item in value)
    elif isinstance(value, functools.partial):
        yield from [(name, value.func), *(("a partial's argument", arg) for arg in value.args)]
        yield from value.keywords.items()
    elif inspect.ismethod(value):
        yield from [(name, value.__func__), ("self", value.__self__)]
    elif inspect.isfunction(value):
        if value.__module__ == home:
            yield from _variables(value)
    elif not inspect.ismodule(value) and not inspect.isclass(value):
        yield from ((f"{name}.{key}", item) for key, item in getattr(value, "__dict__", {}).items())


def _variables(function: Any) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        yield name, cell.cell_contents
    for name in _global_names(function.__code__):
        yield name, function.__globals__.get(name)
    for name, parameter in inspect.signature(function).parameters.items():
        yield name, parameter.default


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _global_names(inner)
