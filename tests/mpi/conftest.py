import pytest

from hpc_lcc.runtime.doorbell import Doorbell
from hpc_lcc.runtime.mpi import World
from hpc_lcc.runtime.roster import Roster


@pytest.fixture(params=["one host", "polling"])
def roster(request):
    """Ranks on a communicator of their own. Without ropes they poll, as ranks on different hosts do."""
    from mpi4py import MPI

    roster = Roster(World(), Doorbell())
    while request.param == "polling" and roster.ropes:
        roster.ropes.popitem()[1].close()
    yield roster
    MPI.COMM_WORLD.Barrier()
