"""What the kernels and a message cost on this machine: measured once, in a fraction of a second, and kept."""

import functools
import hashlib
import json
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hpc_lcc.kernels.cache import cache_directory, cached
from hpc_lcc.kernels.cpu import kernel_path
from hpc_lcc.planning.task import Arithmetic


@dataclass(frozen=True)
class Costs:
    """Seconds of one core. Unless it says otherwise, each is for one entry in one lane."""

    entrywise: float
    """An addition or a multiplication outside a matrix product."""
    read: float
    """Passing over an array once, as a check or a sum does."""
    mix: float
    """A multiply-add of encoding or decoding."""
    write: float
    """An entry of a share or a decoded block, beside its multiply-adds."""
    lift: float
    gather: float
    """Reading an input's entry across its rows, as sparse shares need; for all lanes."""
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
    wake: float
    """Waking a rank that sleeps."""
    call: float
    """One step of a round on next to no data, in all lanes: the interpreter's time."""

    @property
    def message(self) -> float:
        """What a message costs each end, whatever its size. Both ends together run about one step."""
        return (self.wake + self.call) / 2


class Product(NamedTuple):
    """A batch of matrix products. What a multiply-add costs depends much on the shape, and on the layout."""

    batch: int
    rows: int
    inner: int
    columns: int
    is_gram: bool
    is_transposed: bool
    """Whether the first factor is stored with its inner axis first."""

    def typical(self) -> "Product":
        """A product that is quick to time, runs at about the same rate, and stands for its neighbours."""
        most = 2048 if min(self.rows, self.columns) <= 16 else 512
        rows, inner, columns = (
            _coarse(self.rows, most),
            _coarse(self.inner, 2048),
            _coarse(self.columns, most),
        )
        batch = _coarse(self.batch, max(1, 2**18 // (rows * inner + inner * columns + rows * columns)))
        return self._replace(batch=batch, rows=rows, inner=inner, columns=columns)


def _coarse(length: int, most: int) -> int:
    """The nearest of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
    length = max(1, min(length, most))
    unit = 1 << max(length.bit_length() - 2, 0)
    return round(length / unit) * unit


def costs_for(arithmetic: Arithmetic) -> Costs:
    """Plans that have a cost in common get one measurement of it, so that noise cannot favour either."""
    kernels = _measured("measure_kernels", _one_lane(arithmetic))
    return Costs(**_measured("measure_host"), **kernels, **_measured("measure_conversions", arithmetic))


def multiply_add_seconds(arithmetic: Arithmetic, product: Product) -> float:
    """In one lane."""
    return _measured("measure_product", _one_lane(arithmetic), product.typical())


def _one_lane(arithmetic: Arithmetic) -> Arithmetic:
    return arithmetic._replace(primes=arithmetic.primes[:1])


def forget_costs() -> None:
    """Have every cost measured again: those taken on a busy machine are too high."""
    folder = cache_directory()
    for path in folder.glob("cost-*") if folder else ():
        path.unlink(missing_ok=True)
    _measured.cache_clear()


@functools.cache
def _measured(probe: str, *arguments: object) -> Any:
    """What a function of `probes` returns, from the kernels' cache if it is there."""

    def run() -> bytes:
        from threadpoolctl import threadpool_limits

        from hpc_lcc.timing import probes  # loads the kernels

        with threadpool_limits(1):
            return json.dumps(getattr(probes, probe)(*arguments)).encode()

    key = hashlib.sha256(repr((_conditions(), probe, arguments)).encode()).hexdigest()
    return json.loads(cached(f"cost-{key[:24]}", run))


@functools.cache
def _conditions() -> tuple[object, ...]:
    """What else a cost depends on: hosts may share a home, and kernels change."""
    package = Path(__file__).parents[1]
    sources = [
        package / "timing" / "probes.py",
        *package.glob("kernels/**/*.py"),
        *package.glob("fields/*.py"),
    ]
    return platform.node(), kernel_path(), max(path.stat().st_mtime for path in sources)
