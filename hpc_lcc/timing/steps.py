"""The time of each step of a round, from a plan's sizes and this machine's costs."""

import math
from dataclasses import dataclass

import numpy as np

from hpc_lcc.codes.lagrange import LagrangeCode
from hpc_lcc.fields.arrays import Kind
from hpc_lcc.planning import Plan
from hpc_lcc.program.splitting import pieces
from hpc_lcc.timing.costs import Costs, costs_for
from hpc_lcc.timing.delays import Seconds
from hpc_lcc.timing.machine import Machine


@dataclass(frozen=True)
class Steps:
    """Seconds, each with a core to itself. Arrays have an entry for each worker."""

    sent: Seconds
    """When the master has encoded and sent each share."""
    compute: Seconds
    receive: Seconds
    """Fusion's time for each reply."""
    resend: float = 0.0
    """The master's time to send a share that is already encoded."""
    latency: float = 0.0
    decode: float = 0.0
    deliver: float = 0.0

    @classmethod
    def free(cls, workers: int) -> "Steps":
        return cls(*np.zeros((3, workers)))


def predict_steps(plan: Plan, machine: Machine) -> Steps:
    costs, workers = costs_for(plan.arithmetic), range(1, plan.workers + 1)
    resident, query = (
        np.array([plan.share_bytes(w, stage) for w in workers], float) for stage in ("resident", "query")
    )
    reply, work = (np.array(list(map(size, workers)), float) for size in (plan.reply_bytes, plan.work))
    entry_bytes = plan.arithmetic.dtype.itemsize

    # Within a host the receiver copies. A network's link is the master's own, or fusion's, and is serial.
    link, latency = 1 / (machine.bandwidth or math.inf), machine.latency or 0.0
    inbound = max(link, costs.copy)
    sending = costs.message + query * link
    computing = work * costs.product + (resident + query + reply) / entry_bytes * costs.read
    return Steps(
        sent=_lifting(plan, costs) + np.cumsum(_mixing(plan, costs) + sending),
        compute=computing + query * costs.copy + costs.call + 2 * costs.message,
        receive=costs.message + reply * inbound + reply / entry_bytes * costs.read,
        resend=float(sending.max()),
        latency=latency,
        decode=_decoding(plan, costs),
        deliver=2 * costs.message + latency + plan.result_bytes * inbound,
    )


def _lifting(plan: Plan, costs: Costs) -> float:
    """The master turns every block into residues, and draws the masks."""
    return sum(
        costs.call
        + plan.arithmetic.lanes
        * math.prod(operand.shape)
        * (coding.pieces * costs.lift + coding.masks * costs.mask)
        for (*_, stages, coding), operand in zip(plan.feeds, plan.split.operands, strict=True)
        if "query" in stages
    )


def _mixing(plan: Plan, costs: Costs) -> Seconds:
    """Each share is a weighted sum of blocks and masks, unless it is a plain copy of one."""
    code, workers = plan.code, np.arange(1, plan.workers + 1)
    copies = code.blocks if isinstance(code, LagrangeCode) and code.is_systematic else 0
    is_mixed = (workers > copies) & (code.needed > 1)
    seconds = np.zeros(plan.workers)
    for number in plan.task(1).slots_in("query"):
        coding = plan.feeds[number].coding
        entries = np.array([math.prod(plan.task(w).slots[number].shape) for w in workers.tolist()], float)
        terms = is_mixed * (0 if coding.is_plain else coding.pieces + coding.masks)
        seconds += plan.arithmetic.lanes * entries * (costs.write + terms * costs.mix)
    return seconds


def _decoding(plan: Plan, costs: Costs) -> float:
    """Weights for the workers that answered, the weighted sums, and the way back from residues to numbers."""
    needed, form = plan.code.needed, plan.form
    weights = needed * (needed + plan.blocks) * costs.weight if needed > 1 else 0.0
    decoded = sum(math.prod(each.shape) * pieces(each.axes, plan.split.grid) for each in plan.split.outputs)
    if plan.options.fractions or (form.kind == Kind.INTEGER and form.bound >= 2**63):
        join = costs.join_long
    else:
        join = costs.join if form.kind == Kind.INTEGER else costs.join_float
    in_a_lane = weights + decoded * costs.write + math.prod(form.shape) * join / plan.rounds
    return 2 * costs.call + plan.decode_work * costs.mix + plan.arithmetic.lanes * in_a_lane
