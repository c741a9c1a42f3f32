"""What one worker is told, and how its messages are laid out."""

import functools
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hpc_lcc.fields.primes import storage_dtype
from hpc_lcc.fields.ring import Array
from hpc_lcc.program.graph import Dimensions, Graph
from hpc_lcc.program.wire import graph_from_data, graph_to_data, unpack

STAGES = ("resident", "update", "query")


class Arithmetic(NamedTuple):
    field: str
    primes: tuple[int, ...] = ()

    @property
    def lanes(self) -> int:
        return len(self.primes) or 1

    @property
    def dtype(self) -> np.dtype[Any]:
        return (
            storage_dtype(self.primes)
            if self.primes
            else np.dtype(float if self.field == "real" else complex)
        )

    @property
    def entry_bytes(self) -> int:
        return self.lanes * self.dtype.itemsize


class Layout:
    """Arrays side by side in one buffer, each with its lanes first, and with no gaps.

    In floating point one more array follows, with a bound on the error of each of the others.
    """

    def __init__(self, arithmetic: Arithmetic, shapes: Sequence[Dimensions]) -> None:
        self._dtype = arithmetic.dtype
        self._places = []
        start = 0
        for shape in [*shapes, (len(shapes),)] if arithmetic.field != "exact" else shapes:
            stop = start + arithmetic.lanes * math.prod(shape)
            self._places.append((slice(start, stop), (arithmetic.lanes, *shape)))
            start = stop
        self.bytes = start * self._dtype.itemsize

    def views(self, buffer: Array) -> list[Array]:
        entries = buffer[: self.bytes].view(self._dtype)
        return [entries[place].reshape(shape) for place, shape in self._places]


class Slot(NamedTuple):
    """An input of a worker's program, which is one array of a share."""

    name: str
    stages: tuple[str, ...]
    """The messages that carry it."""
    shape: Dimensions
    thin_axis: int | None
    """The axis of which only some positions are sent. It travels first, so that they are contiguous."""

    @property
    def wire_shape(self) -> Dimensions:
        return axis_first(self.shape, self.thin_axis)

    def from_wire(self, array: Array) -> Array:
        return np.moveaxis(array, 1, 1 + self.thin_axis) if self.thin_axis else array


def axis_first(shape: Iterable[int], axis: int | None) -> Dimensions:
    lengths = list(shape)
    return (lengths.pop(axis), *lengths) if axis else tuple(lengths)


@dataclass(frozen=True)
class Task:
    """A worker's dense program. It follows from shapes, dtypes, options and public data alone."""

    arithmetic: Arithmetic
    slots: tuple[Slot, ...]
    graph: Graph

    @functools.cached_property
    def shares(self) -> dict[str, Layout]:
        return {
            stage: Layout(self.arithmetic, [self.slots[i].wire_shape for i in self.slots_in(stage)])
            for stage in STAGES
        }

    @functools.cached_property
    def reply(self) -> Layout:
        return Layout(self.arithmetic, [self.graph.nodes[output].shape for output in self.graph.outputs])

    def slots_in(self, stage: str) -> list[int]:
        return [i for i, slot in enumerate(self.slots) if stage in slot.stages]

    def share_bytes(self, stage: str) -> int:
        return self.shares[stage].bytes

    @property
    def reply_bytes(self) -> int:
        return self.reply.bytes

    def to_bytes(self) -> bytes:
        return json.dumps([self.arithmetic, self.slots, graph_to_data(self.graph)]).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Task":
        arithmetic, slots, graph = json.loads(bytes(data))
        return cls(
            Arithmetic(*unpack(arithmetic)),
            tuple(Slot(*slot) for slot in unpack(slots)),
            graph_from_data(graph),
        )
