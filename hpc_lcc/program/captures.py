"""Finds data that a function captures, which would reach the workers as part of the function.

Tracing alone would miss `int(secret[0])` and `for c in secrets`, which hand it plain Python numbers. So this
reads the function's code: the variables that it loads, and on what they hold, the attributes that it names.
"""

import array
import dis
import functools
import inspect
import numbers
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from hpc_lcc.errors import InputError
from hpc_lcc.program.marks import Marked

Named = tuple[str, Any]


def is_library_file(path: str) -> bool:
    """Whether code belongs to Python or to an installed package."""
    return path.startswith(_library_folders())


@functools.cache
def _library_folders() -> tuple[str, ...]:
    return ("<frozen", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))


def refuse_captured_data(function: Any) -> None:
    """Refuse a function that can reach an array, a NumPy scalar or a list of numbers that is not public."""
    search = _Search(getattr(getattr(function, "func", function), "__module__", None) or "")
    known = 0
    while known < len(search.attributes):  # newly found code may name attributes of objects seen before
        known = len(search.attributes)
        search.walk(function)


def _is_data(value: Any) -> bool:
    if isinstance(value, list | deque):
        return any(isinstance(item, numbers.Number) for item in value)
    looks_like_array = hasattr(type(value), "__array__") or hasattr(type(value), "toarray")
    return looks_like_array or isinstance(value, array.array | memoryview)


class _Search:
    def __init__(self, home: str) -> None:
        self._package = home.partition(".")[0]
        self.attributes = {"__call__", "__getitem__", "__iter__"}

    def walk(self, function: Any) -> None:
        pending: list[Named] = [("self", function)]
        seen: dict[int, Any] = {}
        while pending:
            name, value = pending.pop()
            if id(value) in seen:
                continue
            seen[id(value)] = value
            if isinstance(value, Marked):
                pending += [] if value.is_public else [(name, value.value)]
            elif _is_data(value):
                raise InputError(
                    f"the function captures {name}, which every worker would see. Pass it as an argument to "
                    f"keep it secret, or write lcc.public({name})"
                )
            else:
                pending += self._references(name, value)

    def _is_users(self, module: str, path: str | None) -> bool:
        return module.partition(".")[0] == self._package or not (path is None or is_library_file(path))

    def _references(self, name: str, value: Any) -> Iterator[Named]:
        if isinstance(value, Mapping):
            yield from ((f"{name}[{key!r}]", item) for key, item in value.items())
        elif isinstance(value, list | tuple | deque | set | frozenset):
            yield from ((f"{name}[...]", item) for item in value)
        elif isinstance(value, functools.partial):
            yield from [
                (name, value.func),
                *(("argument", arg) for arg in value.args),
                *value.keywords.items(),
            ]
        elif inspect.ismethod(value):
            yield from [(name, value.__func__), ("self", value.__self__)]
        elif isinstance(value, property):
            yield name, value.fget
        elif isinstance(value, FunctionType):
            yield name, getattr(value, "__wrapped__", None)
            if self._is_users(value.__module__ or "", value.__code__.co_filename):
                yield from self._variables(value)
        elif not inspect.ismodule(value) or self._is_users(value.__name__, getattr(value, "__file__", None)):
            yield from self._members(name, value)

    def _members(self, name: str, value: Any) -> Iterator[Named]:
        """The attributes that the code names, without running any property."""
        for attribute in ("__wrapped__", *self.attributes):
            with suppress(AttributeError):
                member = inspect.getattr_static(value, attribute)
                yield (
                    f"{name}.{attribute}",
                    getattr(value, attribute) if inspect.ismemberdescriptor(member) else member,
                )

    def _variables(self, function: FunctionType) -> Iterator[Named]:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for step in _loads(function.__code__):
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
                self.attributes.add(step.argval)
            elif step.opname == "LOAD_GLOBAL":
                yield step.argval, function.__globals__.get(step.argval)
            elif step.opname == "LOAD_DEREF" and step.argval in cells:
                with suppress(ValueError):  # a variable that has no value yet
                    yield step.argval, cells[step.argval].cell_contents
        for name, parameter in inspect.signature(function, follow_wrapped=False).parameters.items():
            yield name, parameter.default


def _loads(code: CodeType) -> Iterator[dis.Instruction]:
    """The instructions of some code and of the functions inside it, but for the x.y in `public(x.y)`."""
    held: list[dis.Instruction] | None = None
    for step in dis.get_instructions(code):
        if held is not None and step.opname.startswith(("LOAD_", "PUSH_NULL", "EXTENDED_ARG")):
            held.append(step)
            continue
        if held and step.opname not in ("PRECALL", "CALL"):
            yield from held
        held = (
            []
            if step.opname.startswith("LOAD_") and step.opname != "LOAD_CONST" and step.argval == "public"
            else None
        )
        yield step
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _loads(inner)
