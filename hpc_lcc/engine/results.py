"""From decoded ring elements to the numbers that the user gets."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpc_lcc.engine.rings import ring_of
from hpc_lcc.errors import InputError
from hpc_lcc.fields.arrays import Kind
from hpc_lcc.fields.floats import ROUNDING, Floats, largest
from hpc_lcc.fields.ring import Array
from hpc_lcc.planning import Plan
from hpc_lcc.program.evaluation import Machine
from hpc_lcc.program.graph import Graph
from hpc_lcc.program.rounding import UNDERFLOW, ErrorTracker


class Finisher:
    """Runs what follows decoding. In floating point it carries the decoded values' errors along."""

    def __init__(self, plan: Plan, finish: Graph) -> None:
        self._machine = Machine(finish, ring_of(plan.arithmetic))
        self._tracker = None if plan.arithmetic.field == "exact" else ErrorTracker(finish)

    def run(self, values: Sequence[Array], errors: Sequence[float]) -> tuple[list[Array], float]:
        if self._tracker is None:
            return self._machine.run(values), 0.0
        self._tracker.start(errors)
        with np.errstate(all="ignore"):
            outputs = self._machine.run(values, None, self._tracker)
        return outputs, sum(self._tracker.output_errors)


def to_numbers(plan: Plan, outputs: Sequence[Array]) -> Array:
    """A new array, from the program's outputs or from the same part of each."""
    ring, form = ring_of(plan.arithmetic), plan.form
    if isinstance(ring, Floats):
        parts = [np.asarray(output[0]) for output in outputs]
        if form.kind == Kind.COMPLEX and len(parts) == 1:
            return parts[0].astype(complex, order="C")
        parts = [part.real.copy() for part in parts]
    elif plan.options.prime is not None:
        return np.array(outputs[0][0], np.int64, order="C")
    elif form.kind == Kind.INTEGER:
        return ring.integers(outputs[0])
    elif plan.options.fractions:
        whole = ring.integers(outputs[0])
        fractions = [form.scales[0] * each for each in whole.ravel().tolist()]
        return np.array(fractions, object).reshape(whole.shape)
    else:
        try:
            parts = [ring.floats(output, scale) for output, scale in zip(outputs, form.scales, strict=True)]
        except OverflowError:
            what = "it" if form.kind == Kind.REAL else "its real or its imaginary part"
            raise InputError(
                f"the result is too large for float64: use --fractions to get {what} exactly"
            ) from None
    if len(parts) == 1:
        return parts[0]
    result = np.empty(parts[0].shape, complex)
    result.real, result.imag = parts
    return result


def direct_dtype(plan: Plan) -> np.dtype[Any] | None:
    """The result's dtype, if the decoded output is the result itself and every entry is sure to fit."""
    form, finish = plan.form, plan.split.finish
    is_output = [node.op for node in finish.nodes] == ["input"] and len(finish.outputs) == 1
    if plan.stream or not plan.primes or not is_output:
        return None
    if form.kind == Kind.INTEGER:
        return np.dtype(np.int64) if form.bound < 2**63 else None
    fits = form.bound * form.scales[0] < 2**1023 and not plan.options.fractions
    return np.dtype(np.float64) if fits else None


def rounded_input_error(plan: Plan, value: Array) -> float:
    """With `--precision`: how far the rounded value can lie from f of the unrounded inputs."""
    if not plan.form.error or plan.options.fractions:
        return plan.form.error
    return math.nextafter(plan.form.error + 2 * ROUNDING * largest(value) + UNDERFLOW, math.inf)


def relative_error(value: Array, error: float) -> float:
    """The error bound over the least that the true result's largest entry can be."""
    if error == 0:
        return 0.0
    least = max(map(largest, (value.real, value.imag) if value.dtype.kind == "c" else (value,))) - error
    return error / least if 0 < least < math.inf else math.inf


def too_inexact(plan: Plan, relative: float) -> str:
    remedy = f"raise --tolerance above {relative:.1e}, use fewer --blocks, or " if relative < 1 else ""
    size = f"{relative:.1e} of" if relative < 1 else "not smaller than"
    return (
        f"the bound on the rounding error is {size} the result's largest entry, and --tolerance is "
        f"{plan.options.tolerance:g}: {remedy}drop --field to compute exactly"
    )
