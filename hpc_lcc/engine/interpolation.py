"""One pass over the replies, which decodes from some of them and checks the rest against those."""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hpc_lcc.engine.blocks import joined
from hpc_lcc.engine.rings import ring_of
from hpc_lcc.fields.floats import Magnitudes, largest, sum_rounding
from hpc_lcc.fields.ring import Array, Mixer, Ring
from hpc_lcc.planning import Plan
from hpc_lcc.program.rounding import UNDERFLOW
from hpc_lcc.program.splitting import pieces

CHUNK_BYTES = 1 << 21

Workers = tuple[int, ...]


class Reply(NamedTuple):
    """A worker's outputs, each as (lanes, entries) in the output's own coordinates."""

    outputs: list[Array]
    errors: list[float]


class Mismatch(Exception):
    """A worker's reply is off the polynomial through the chosen replies. Either side may be the wrong one."""

    def __init__(self, worker: int, output: int, lane: int, entry: int) -> None:
        self.worker, self.output, self.lane, self.entry = worker, output, lane, entry


class Interpolator:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._ring = ring_of(plan.arithmetic)
        self._mixer = functools.lru_cache(maxsize=64)(functools.partial(_mixer, plan, self._ring))

    def run(
        self, replies: Mapping[int, Reply], chosen: Workers, others: Workers
    ) -> tuple[list[Array], list[float]]:
        """The decoded outputs, and in floating point their error bounds. Raises `Mismatch`."""
        values, errors = [], []
        for number, output in enumerate(self._plan.split.outputs):
            rows = pieces(output.axes, self._plan.split.grid)
            bounds = self._bounds(replies, chosen, others, number)
            blocks = np.empty((self._ring.lanes, rows, math.prod(output.shape)), self._ring.dtype)
            with np.errstate(all="ignore"):  # an overflow shows in the error bound
                self._mix(replies, chosen, others, number, blocks, None if bounds is None else bounds[rows:])
            values.append(joined(blocks, output, self._plan.split.grid))
            errors.append(0.0 if bounds is None else float(bounds[:rows].max()))
        return values, errors

    def _mix(
        self,
        replies: Mapping[int, Reply],
        chosen: Workers,
        others: Workers,
        number: int,
        blocks: Array,
        slack: Array | None,
    ) -> None:
        mix = self._mixer(chosen, others, self._plan.split.outputs[number].role)
        lanes, _, size = blocks.shape
        chunk = (
            max(CHUNK_BYTES // (len(others) * self._plan.arithmetic.entry_bytes * 4), 256) if others else size
        )
        chunk = min(chunk if slack is None else CHUNK_BYTES // (8 * len(chosen)), size)
        expected = np.empty((len(others), lanes, chunk), blocks.dtype)
        for start in range(0, size, chunk):
            part = slice(start, start + chunk)
            predictions = list(expected[:, :, : size - start])
            mix(
                [replies[w].outputs[number][:, part] for w in chosen],
                [*blocks[:, :, part].swapaxes(0, 1), *predictions],
            )
            for i, (worker, prediction) in enumerate(zip(others, predictions, strict=True)):
                actual = replies[worker].outputs[number][:, part]
                off = (
                    prediction != actual
                    if slack is None
                    else abs(prediction - actual) > 2 * (slack[i] + replies[worker].errors[number])
                )
                if off.any():
                    lane, entry = np.unravel_index(off.argmax(), off.shape)
                    raise Mismatch(worker, number, int(lane), start + int(entry))

    def _bounds(
        self, replies: Mapping[int, Reply], chosen: Workers, others: Workers, number: int
    ) -> Array | None:
        """The error of each row: the weights' magnitudes times each reply's error and rounding."""
        if self._plan.arithmetic.field == "exact":
            return None
        relative = self._plan.code.weight_error + sum_rounding(len(chosen))
        sizes = np.array([largest(replies[worker].outputs[number]) for worker in chosen])
        own = np.array([replies[worker].errors[number] for worker in chosen])
        with np.errstate(all="ignore"):
            gains = _weights(self._plan, Magnitudes(), chosen, others, self._plan.split.outputs[number].role)[
                0
            ]
            bounds = gains @ (own + relative * sizes) * (1 + relative) + len(chosen) * UNDERFLOW * sizes.any()
        return np.where(np.isnan(bounds), np.inf, bounds)


def _weights(plan: Plan, ring: Ring, chosen: Workers, others: Workers, role: str) -> Array:
    rows = plan.code.readout(ring, chosen, role)
    return np.concatenate([rows, plan.code.parity(ring, chosen, others)], axis=1) if others else rows


def _mixer(plan: Plan, ring: Ring, chosen: Workers, others: Workers, role: str) -> Mixer:
    with np.errstate(all="ignore"):
        return ring.mixer(_weights(plan, ring, chosen, others, role))
