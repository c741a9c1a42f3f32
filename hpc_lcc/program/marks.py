"""What a user can say about an argument: that it is public, will change, comes later, or is only a shape."""

import operator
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
    """A value with marks. Inside a traced function it acts as the constant that it holds."""

    value: Any
    is_public: bool = False
    is_untyped: bool = False
    is_updatable: bool = False
    lifetime_bound: Any = None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        return self._traced().__array_ufunc__(ufunc, method, *inputs, **keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return self._traced().__array_function__(function, types, args, keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "value":
            raise AttributeError(name)
        return getattr(self._traced(), name)

    def __getitem__(self, key: Any) -> Any:
        return self._traced()[key]

    def __iter__(self) -> Any:
        return (replace(self, value=item) for item in self.value)

    def __reversed__(self) -> Any:
        return reversed(list(self))

    def __len__(self) -> int:
        return len(self.value)

    def _traced(self) -> Any:
        from hpc_lcc.program.traced import as_traced  # which itself recognises marks

        return as_traced(self)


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
