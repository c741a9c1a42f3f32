"""Collects the replies of a round, and decides when they give a result that can be vouched for."""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from hpc_lcc.codes.code import Group
from hpc_lcc.codes.liars import locate_errors
from hpc_lcc.engine.interpolation import Interpolator, Mismatch, Reply
from hpc_lcc.engine.results import Finisher, relative_error, rounded_input_error, to_numbers, too_inexact
from hpc_lcc.engine.rings import ring_of
from hpc_lcc.errors import ComputationFailure
from hpc_lcc.fields.floats import Floats
from hpc_lcc.fields.ring import Array
from hpc_lcc.planning import Plan
from hpc_lcc.program import spans
from hpc_lcc.program.graph import Dimensions


class Decoded(NamedTuple):
    value: Array
    """The result. For one round of a stream: that round's outputs in the ring, flat and side by side."""
    used_workers: list[int]
    wrong_workers: list[int]
    error_bound: float


class Decoder:
    """With at most A liars, any k + A replies on one polynomial include k honest ones, and so are right."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._ring = ring_of(plan.arithmetic)
        self._groups = plan.code.groups
        self._interpolator = Interpolator(plan)
        self._finisher = Finisher(plan, plan.split.finish)
        self.start()

    def start(self) -> None:
        """Begin a round, and let go of the last one's replies."""
        self._replies: dict[int, Reply] = {}
        self._malformed: set[int] = set()
        self._obstacle: tuple[Collection[int], str] | None = None
        """Why the replies so far do not do, and the workers whose replies could change that."""

    def add(self, worker: int, buffer: Array) -> None:
        """Take a reply of any size. The buffer must stay as it is until the round ends."""
        portion = self._plan.portion(worker)
        if worker in self._malformed or len(buffer) != portion.task.reply_bytes:
            return self.reject(worker)
        views, errors = portion.task.reply.views(buffer), []
        if isinstance(self._ring, Floats):
            errors = abs(views.pop()[0]).tolist()
        elif not all(map(self._ring.in_range, views)):
            return self.reject(worker)
        shapes = (output.shape for output in self._plan.split.outputs)
        self._replies[worker] = Reply(list(map(_in_full, views, portion.outputs, shapes)), errors)
        self._obstacle = None

    def reject(self, worker: int) -> None:
        """Record a reply that is plainly wrong. It counts as missing."""
        self._malformed.add(worker)
        self._replies.pop(worker, None)

    def attempt(self) -> Decoded | None:
        """The result, or None if more replies are needed."""
        if self._obstacle or len(self._replies) < len(self._groups) * (
            self._groups[0].needed + self._plan.adversaries
        ):
            return None
        wrong: set[int] = set()
        while True:
            trusted = [
                [w for w in group.workers if w in self._replies and w not in wrong] for group in self._groups
            ]
            if any(
                len(each) < self._required(group) for each, group in zip(trusted, self._groups, strict=True)
            ):
                return None
            chosen = tuple(
                w for pair in zip(self._groups, trusted, strict=True) for w in self._plan.code.choose(*pair)
            )
            others = tuple(sorted(self._replies.keys() - wrong - set(chosen)))
            try:
                values, errors = self._interpolator.run(self._replies, chosen, others)
            except Mismatch as mismatch:
                number = next(i for i, group in enumerate(self._groups) if mismatch.worker in group.workers)
                if not (liars := self._liars(self._groups[number], trusted[number], mismatch)):
                    return None
                wrong.update(liars)
            else:
                return self._finished(values, errors, sorted(chosen), sorted(wrong | self._malformed))

    def shortfall(self, pending: Collection[int]) -> str | None:
        """Why the round must fail even if all the pending workers answer; None if it need not."""
        possible = {*pending, *self._replies} - self._malformed
        for group in self._groups:
            missing = [worker for worker in group.workers if worker not in possible]
            if (left := len(group.workers) - len(missing)) < self._required(group):
                scope = f" for block {group.workers[0]}" if len(self._groups) > 1 else ""
                return (
                    f"{self._required(group)} good result(s) are needed{scope}, and only {left} can arrive: "
                    f"there is none from worker(s) {_listed(missing)}"
                )
        if self._obstacle and not any(
            worker in self._obstacle[0] for worker in possible - self._replies.keys()
        ):
            return self._obstacle[1]
        return None

    def _required(self, group: Group) -> int:
        return group.needed + self._plan.adversaries

    def _liars(self, group: Group, workers: list[int], mismatch: Mismatch) -> list[int]:
        """The workers that are wrong in the entry where replies disagree; none if that cannot be told yet."""
        if not self._plan.adversaries:
            remedy = (
                "Use --adversaries to correct wrong results" if self._plan.primes else "Check the workers"
            )
            raise ComputationFailure(
                f"the results of workers {_listed(workers)} disagree, so one is wrong. {remedy}"
            )
        values = [
            int(self._replies[w].outputs[mismatch.output][mismatch.lane, mismatch.entry]) for w in workers
        ]
        most = min(len(workers) - self._required(group), (len(workers) - group.needed) // 2)
        points, prime = self._plan.code.alphas(workers).tolist(), self._plan.primes[mismatch.lane]
        found = locate_errors(points, values, group.needed, most, prime) if most else None
        if not found:
            answered = [worker for worker in group.workers if worker in self._replies]
            self._obstacle = (
                group.workers,
                f"no {self._required(group)} of the results from workers {_listed(answered)} agree: "
                "too many are wrong or missing. Use more workers or fewer blocks",
            )
        return [workers[index] for index in found or []]

    def _finished(
        self, values: list[Array], errors: list[float], used: list[int], wrong: list[int]
    ) -> Decoded | None:
        plan = self._plan
        if self._interpolator.is_direct:
            value = np.asarray(values[0], order="C")
            return Decoded(value, used, wrong, rounded_input_error(plan, value))
        outputs, error = self._finisher.run(values, errors)
        if plan.stream:
            flat = [output.reshape(len(output), -1) for output in outputs]
            value = np.concatenate([np.empty((self._ring.lanes, 0), self._ring.dtype), *flat], axis=1)
        else:
            value = to_numbers(plan, outputs)
            error += rounded_input_error(plan, value)
        if not plan.primes and (relative := relative_error(value, error)) > plan.options.tolerance:
            self._obstacle = range(1, plan.workers + 1), too_inexact(plan, relative)
            return None
        return Decoded(value, used, wrong, error)


def _in_full(compact: Array, box: spans.Box, shape: Dimensions) -> Array:
    """Compact replies lie on one polynomial only in the output's own coordinates, with zeros put back."""
    if compact.shape[1:] != shape:
        full = np.zeros((len(compact), *shape), compact.dtype)
        for source, target in spans.copies(list(map(spans.copying, box, spans.everything(shape)))):
            full[target] = compact[source]
        compact = full
    return compact.reshape(len(compact), math.prod(shape))


def _listed(workers: Iterable[int]) -> str:
    """Such as "1-4, 7"."""
    runs = spans.union((worker, worker + 1) for worker in workers)
    return ", ".join(f"{a}-{b - 1}" if b - a > 3 else ", ".join(map(str, range(a, b))) for a, b in runs)
