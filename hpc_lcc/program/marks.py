"""What a user can say about an argument: that it is public, will change, comes later, or is only a shape."""

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hpc_lcc.errors import InputError


@dataclass(frozen=True, init=False)
class Shape:
    """Stands for an input when planning, so that no data is needed."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __init__(self, shape: Any, dtype: Any = "int64") -> None:
        try:
            lengths = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
            dtype = np.dtype(dtype)
        except TypeError as error:
            raise InputError(f"{shape!r} and {dtype!r} are not a shape and a dtype: {error}") from None
        if any(length < 0 for length in lengths) or dtype.kind not in "biufcO":
            raise InputError(f"{lengths} and {dtype} do not describe an array of numbers")
        object.__setattr__(self, "shape", lengths)
        object.__setattr__(self, "dtype", dtype)


@dataclass(frozen=True, init=False)
class Query(Shape):
    """An argument that arrives with each call of a prepared job. `bound` is its largest magnitude."""

    bound: Any

    def __init__(self, shape: Any, dtype: Any = "int64", bound: Any = None) -> None:
        super().__init__(shape, dtype)
        object.__setattr__(self, "bound", bound)


@dataclass(frozen=True, eq=False)
class Marked(np.lib.mixins.NDArrayOperatorsMixin):
    """A value with marks. It computes as NumPy does, and what comes of public values alone is public."""

    value: Any
    is_public: bool = False
    is_untyped: bool = False
    is_updatable: bool = False
    lifetime_bound: Any = None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if "out" in keywords:
            raise InputError("a marked value cannot be changed in place: use x = x + y")
        return _computed(getattr(ufunc, method), *inputs, **keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return _computed(function, *args, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "value":
            raise AttributeError(name)
        if name == "dot":  # the method of an array would not hand over to traced data
            return functools.partial(np.dot, self)
        member = getattr(self.value, name)
        if callable(member):
            return functools.partial(_computed, lambda value, *a, **k: getattr(value, name)(*a, **k), self)
        return _computed(lambda value: member, self)

    def __getitem__(self, key: Any) -> Any:
        return _computed(operator.getitem, self, key)

    def __iter__(self) -> Iterator[Any]:
        return (_computed(lambda value, item=item: item, self) for item in self.value)

    def __len__(self) -> int:
        return len(self.value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.value, dtype, copy=copy)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)


def _computed(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Call a function on bare values. NotImplemented leaves the call to the traced data among them."""
    others: list[Any] = []

    def bare(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(bare, value))
        if hasattr(value, "__array__") and not (isinstance(value, Marked) and value.is_public):
            others.append(value)
        return value.value if isinstance(value, Marked) else value

    args, keywords = bare(args), {name: bare(value) for name, value in keywords.items()}
    if any(getattr(type(value), "is_traced", False) for value in others):
        return NotImplemented
    result = function(*args, **keywords)
    is_data = hasattr(type(result), "__array__") or isinstance(result, list | dict)
    return Marked(result, is_public=not others) if is_data else result


def marked(value: Any) -> Marked:
    return value if isinstance(value, Marked) else Marked(value)


def public(value: Any) -> Marked:
    """Mark an argument, or an array that the function captures, as one that workers may see."""
    return replace(marked(value), is_public=True)


def untyped(value: Any) -> Marked:
    """Mark an array whose dtype was chosen to fit its values, so that the dtype is as secret as they are."""
    return replace(marked(value), is_untyped=True)


def updatable(value: Any, bound: Any = None) -> Marked:
    """Mark resident data that `Prepared.update` will change. No entry may ever pass `bound` in magnitude."""
    return replace(marked(value), is_updatable=True, lifetime_bound=bound)
