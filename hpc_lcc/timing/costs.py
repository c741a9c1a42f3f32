"""What the kernels and a message cost on this machine: measured once, in a fraction of a second, and kept."""

import functools
import hashlib
import json
import platform
from dataclasses import dataclass
from pathlib import Path

from hpc_lcc.kernels.cache import cached
from hpc_lcc.kernels.cpu import kernel_path
from hpc_lcc.planning.task import Arithmetic


@dataclass(frozen=True)
class Costs:
    """Seconds of one core. Unless it says otherwise, each is for one entry in one lane."""

    product: float
    """A multiply-add of a matrix product."""
    read: float
    """Taking an operand through a product, which is all that a matrix-vector product costs."""
    mix: float
    """A multiply-add of encoding or decoding."""
    write: float
    """An entry of a share or a decoded block, beside its multiply-adds."""
    lift: float
    mask: float
    weight: float
    """An entry of the table of differences from which interpolation weights are made."""
    join: float
    """From residues to int64."""
    join_float: float
    join_long: float
    """From residues to Python's integers."""
    copy: float
    """One byte, from one rank to another."""
    message: float
    """What a message costs each end, whatever its size."""
    call: float
    """One step of a round on next to no data, in all lanes."""


@functools.cache
def costs_for(arithmetic: Arithmetic) -> Costs:
    """Measured unless the kernels' cache has them.

    Their name there holds all that they depend on: hosts may share a home, and kernels change.
    """

    def measured() -> bytes:
        from hpc_lcc.timing.probes import measure  # loads the kernels

        return json.dumps(measure(arithmetic)).encode()

    package = Path(__file__).parents[1]
    sources = [
        package / "timing" / "probes.py",
        *package.glob("kernels/**/*.py"),
        *package.glob("fields/*.py"),
    ]
    key = platform.node(), kernel_path(), arithmetic, max(path.stat().st_mtime for path in sources)
    return Costs(
        **json.loads(cached(f"costs-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}", measured))
    )
