"""Workers that conspire against a ledger, simulated in one process on the real encoder and decoder.

The `lie` fault makes workers lie at random, so they never agree. These all tell the same story.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpc_lcc.cluster import Result, plan
from hpc_lcc.engine import Decoder, add_update
from hpc_lcc.engine.local import encode, evaluate
from hpc_lcc.errors import ComputationFailure, InputError
from hpc_lcc.fields.ring import Array
from hpc_lcc.planning import Plan
from hpc_lcc.program.tracing import Function


@dataclass(frozen=True, eq=False)
class Conspiracy:
    """Stands in for the cluster of a `Ledger`. The `liars` add `forgery` to the balances that they store.

    From then on they follow the protocol, so their replies are a valid codeword of the false state.
    """

    workers: int
    liars: Collection[int]
    forgery: Any

    def prepare(self, function: Function, balances: Any, query: Any, **options: Any) -> "RiggedJob":
        everyone = range(1, self.workers + 1)
        if not set(self.liars) <= set(everyone):
            raise InputError(f"the liars must be among the workers, 1 to {self.workers}")
        job = RiggedJob(
            plan(function, balances, query, workers=self.workers, **options), self.liars, balances
        )
        job.add(self.forgery, self.liars)
        return job


class RiggedJob:
    """What a ledger needs of `Prepared`. The liars answer first, and the first possible decoding counts."""

    def __init__(self, plan: Plan, liars: Collection[int], balances: Any) -> None:
        self.plan = plan
        self._nothing = np.zeros(plan.arguments[1].shape, np.int64)
        self._shares = sorted(encode(plan, balances, self._nothing), key=lambda s: s.worker not in liars)

    def __call__(self, spending: Array) -> Result:
        block = encode(self.plan, self._nothing, spending)
        decoder = Decoder(self.plan)
        for share in self._shares:
            share.buffers["query"] = block[share.worker - 1].buffers["query"]
            decoder.add(*evaluate(share))
            if decoded := decoder.attempt():
                workers = {"used_workers": decoded.used_workers, "wrong_workers": decoded.wrong_workers}
                return Result(decoded.value, workers)
        raise ComputationFailure(decoder.shortfall(()))

    def update(self, changes: Array) -> None:
        self.add(changes, range(1, self.plan.workers + 1))

    def add(self, changes: Any, workers: Collection[int]) -> None:
        """Add to the state that these workers store, in coded form."""
        coded = encode(self.plan, changes, self._nothing)
        for share in self._shares:
            if share.worker in workers:
                add_update(share.task, share.buffers["resident"], coded[share.worker - 1].buffers["resident"])

    def release(self) -> None:
        self._shares = []
