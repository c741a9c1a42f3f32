"""The record of a round: what fusion tells the master, what the master adds, and what the caller gets."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hpc_lcc.errors import ComputationFailure

if TYPE_CHECKING:
    import numpy as np

    from hpc_lcc.engine import Decoded
    from hpc_lcc.runtime.faults import Orders

_MOST_NAMED = 40


@dataclass
class Outcome:
    """A finished round.

    `seconds` runs from the inputs in the master's memory to the result there, and `phases` divides it into
    encode, wait, decode and deliver. `bytes_to_workers` is the payload addressed to each living worker.
    `workers` has a dict for each: `worker`, `host`, `state` (used, spare, wrong, late, dead or failed), and
    where known `sent`, `arrived`, `compute_seconds` (the worker's own word), `delay_seconds` and `error`.
    """

    decoded: Decoded
    seconds: float
    bytes_to_workers: list[int]
    phases: dict[str, float]
    workers: list[dict[str, Any]]


@dataclass
class Verdict:
    """Fusion's account of a round. With no `decoded`, `error` or `shortfall`, the master called it off."""

    decoded: Decoded | None = None
    layout: tuple[tuple[int, ...], np.dtype[Any]] | None = None  # of a value that travelled ahead
    error: Exception | None = None
    shortfall: str | None = None
    arrivals: dict[int, tuple[float, float]] = field(default_factory=dict)  # when, and seconds of computing
    decode_seconds: float = 0.0
    finished: float = 0.0


@dataclass
class Attendance:
    """What the master knows of its workers in one round, or while a job is installed."""

    hosts: Sequence[str]
    dead: Collection[int]
    orders: Mapping[int, Orders] = field(default_factory=dict)
    sent: dict[int, float] = field(default_factory=dict)
    failed: dict[int, str] = field(default_factory=dict)

    def details(self, verdict: Verdict, errors: Mapping[int, str]) -> list[dict[str, Any]]:
        """`Outcome.workers`. `errors` also has tracebacks that came too late for their own round."""
        assert verdict.decoded is not None
        states = dict.fromkeys(self.failed, "failed") | dict.fromkeys(self.dead, "dead")
        states |= dict.fromkeys(verdict.arrivals, "spare")
        states |= dict.fromkeys(verdict.decoded.used_workers, "used")
        states |= dict.fromkeys(verdict.decoded.wrong_workers, "wrong")
        details = []
        for worker in range(1, len(self.hosts) - 1):
            detail = {"worker": worker, "host": self.hosts[worker], "state": states.get(worker, "late")}
            if worker in self.sent:
                detail["sent"] = self.sent[worker]
            if worker in verdict.arrivals:
                detail["arrived"], claimed = verdict.arrivals[worker]
                if 0 <= claimed < math.inf:
                    detail["compute_seconds"] = claimed
            if worker in self.orders:
                delay = self.orders[worker].delay
                detail["delay_seconds"] = delay if delay < math.inf else None
            if worker in errors:
                detail["error"] = errors[worker]
            details.append(detail)
        return details

    def failure(self, verdict: Verdict, timeout: float | None) -> ComputationFailure:
        """For a round without a result. A shortfall names its workers, but does not know their fate."""
        if verdict.shortfall is None:
            absences = self.absences(verdict.arrivals)
            return ComputationFailure(f"no result within the timeout of {timeout:g} s: {absences}")
        lost = {*self.dead, *self.failed} - verdict.arrivals.keys()
        fates = f" ({self.absences(set(range(len(self.hosts))) - lost)})" if lost else ""
        return ComputationFailure(verdict.shortfall + fates)

    def absences(self, present: Collection[int]) -> str:
        """Names the workers that are not `present`, by cause."""
        missing = set(range(1, len(self.hosts) - 1)).difference(present)
        dead = missing.intersection(self.dead)
        failed = missing.intersection(self.failed) - dead
        causes = (("died", dead), ("failed", failed), ("did not answer", missing - dead - failed))
        parts = [f"{_named(workers)} {cause}" for cause, workers in causes if workers]
        if failed:
            first = min(failed)
            last_line = self.failed[first].strip().rpartition("\n")[2][:200]
            parts.append(f"worker {first} on {self.hosts[first]} said {last_line!r}")
        return "; ".join(parts) or "every worker answered"


def phases(seconds: float, encoded: float, verdict: Verdict) -> dict[str, float]:
    """Divide a round's time. Work that overlaps encoding counts as encoding."""
    finished = min(max(verdict.finished, encoded), seconds)
    decode = min(verdict.decode_seconds, finished - encoded)
    return {
        "encode": encoded,
        "wait": finished - encoded - decode,
        "decode": decode,
        "deliver": seconds - finished,
    }


def _named(workers: Iterable[int]) -> str:
    numbers = sorted(workers)
    more = f" and {len(numbers) - _MOST_NAMED} more" if len(numbers) > _MOST_NAMED else ""
    return f"worker{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:_MOST_NAMED]))}{more}"
