"""Plans as users ask for them: with `code="auto"`, and for the memory of the machine at hand."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hpc_lcc.options import Options, check_workers, split_options
from hpc_lcc.planning import Plan, make_plan
from hpc_lcc.planning.memory import Host
from hpc_lcc.program.tracing import Function
from hpc_lcc.runtime.environment import allocated_hosts, default_workers, whole_number
from hpc_lcc.timing.delays import parse_delay


def plan(function: Function, *inputs: Any, workers: int | None = None, **keywords: Any) -> Plan:
    """The plan of a job, without starting any rank. An input may be a `Shape`.

    The job may be meant for another machine, so it streams only if `memory` is given.
    """
    options, running = split_options(**keywords)
    parse_delay(running.delay or "none")
    workers = check_workers(default_workers() if workers is None else workers)
    return make_plan(function, inputs, workers, settled(function, inputs, workers, options, running.delay))


def settled(
    function: Function, inputs: Sequence[Any], workers: int, options: Options, delay: str | None
) -> Options:
    """The options, with the code that is predicted to be fastest in place of "auto"."""
    if options.code != "auto":
        return options
    from hpc_lcc.timing.compare import best_plan

    return best_plan(function, inputs, workers, options, delay).options


def this_host(hosts: int = 1) -> Host:
    """Three quarters of the least of the machine's memory, the container's limit and the allocation's."""
    import psutil

    limits = [psutil.virtual_memory().total]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    per_cpu = (whole_number("SLURM_MEM_PER_CPU") or 0) * (whole_number("SLURM_CPUS_ON_NODE") or 0)
    if megabytes := whole_number("SLURM_MEM_PER_NODE") or per_cpu:
        limits.append(megabytes * 2**20)
    return Host(min(limits) * 3 // 4, max(hosts, allocated_hosts()))
