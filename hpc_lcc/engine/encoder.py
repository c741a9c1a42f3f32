"""Turns the inputs of a round into one buffer for each worker."""

from collections.abc import Iterator, Mapping

import numpy as np

from hpc_lcc.engine.operands import OperandEncoder
from hpc_lcc.fields.ring import Array
from hpc_lcc.planning import Plan
from hpc_lcc.program.graph import Table

WAVE_BYTES = 1 << 22
"""Shares are finished in waves of at least this size, so that some are sent while others are encoded."""

MOST_WAVES = 4


class Encoder:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._operands = [OperandEncoder(plan, number) for number in range(len(plan.feeds))]
        self._can_keep = [operand.can_keep for operand in self._operands]

    def encode(self, stage: str, inputs: Mapping[int, Array], buffers: Mapping[int, Array]) -> Iterator[int]:
        """Write every byte of each worker's buffer, then yield the worker. Masks are fresh each time."""
        plan, workers = self._plan, sorted(buffers)
        views = {worker: plan.task(worker).shares[stage].views(buffers[worker]) for worker in workers}
        numbers = plan.task(1).slots_in(stage)
        sources = [plan.feeds[number].source for number in numbers]
        values = [each.values if isinstance(each, Table) else np.asarray(inputs[each]) for each in sources]
        if plan.arithmetic.field != "exact":
            errors = [
                self._operands[number].error(each) for number, each in zip(numbers, values, strict=True)
            ]
            for arrays in views.values():
                arrays[-1][0] = errors

        total = sum(len(buffer) for buffer in buffers.values())
        count = min(MOST_WAVES, total // WAVE_BYTES, len(workers)) or 1
        for turn in range(count):
            wave = workers[turn * len(workers) // count : (turn + 1) * len(workers) // count]
            for place, number in enumerate(numbers):
                operand, keep = self._operands[number], count > 1 and self._can_keep[number]
                with np.errstate(all="ignore"):  # an overflow shows in the error bound
                    if turn == 0:
                        operand.encode(
                            values[place],
                            {w: views[w][place] for w in (wave if keep else workers)},
                            keep=keep,
                        )
                    elif keep:
                        operand.encode_more({worker: views[worker][place] for worker in wave})
            yield from wave
