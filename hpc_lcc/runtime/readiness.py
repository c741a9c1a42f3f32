"""Whether enough ranks have installed a job for a round to succeed."""

from hpc_lcc.errors import ComputationFailure
from hpc_lcc.planning import Plan
from hpc_lcc.runtime.outcome import Attendance


class Readiness:
    """The master adds ranks to `ready`, and workers that could not install the job to `attendance`."""

    def __init__(self, plan: Plan, attendance: Attendance) -> None:
        self.ready: set[int] = set()
        self.attendance = attendance
        self._workers = range(1, plan.workers + 1)
        self._short = [(set(group.workers), group.needed + plan.adversaries) for group in plan.code.groups]

    def suffices(self) -> bool:
        """Whether fusion and enough of every group are ready. It raises if they never can be."""
        self._short = [
            (members, needed) for members, needed in self._short if len(members & self.ready) < needed
        ]
        for members, needed in self._short:
            lost = members.intersection([*self.attendance.dead, *self.attendance.failed])
            if (left := len(members) - len(lost)) < needed:
                fates = self.attendance.absences(set(self._workers) - lost)
                raise ComputationFailure(f"the job needs {needed} worker(s), and {left} can work: {fates}")
        return not self._short and len(self._workers) + 1 in self.ready

    def timed_out(self, timeout: float | None) -> ComputationFailure:
        absences = self.attendance.absences(self.ready) if self._short else "fusion did not answer"
        return ComputationFailure(f"the job did not start within the timeout of {timeout:g} s: {absences}")
