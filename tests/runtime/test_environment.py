import os

import pytest

from hpc_lcc.errors import InputError
from hpc_lcc.runtime import default_workers, environment, launcher_rank, under_launcher


@pytest.fixture
def given(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("SLURM_", "PMI_", "OMPI_COMM_")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(environment, "usable_cores", lambda: {0, 1})
    return lambda text: [monkeypatch.setenv(*pair.split("=")) for pair in text.split()]


@pytest.mark.parametrize(
    ("variables", "launched", "rank", "workers"),
    [
        ("", False, 0, 6),
        ("OMPI_COMM_WORLD_SIZE=12 OMPI_COMM_WORLD_RANK=3", True, 3, 10),
        ("PMI_SIZE=5 PMI_RANK=4 SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0", True, 4, 3),
        ("SLURM_STEP_NUM_TASKS=7 SLURM_PROCID=2 SLURM_NTASKS=20", True, 2, 5),
        ("SLURM_JOB_ID=1 SLURM_NTASKS=20 SLURM_PROCID=0", False, 0, 18),
        ("SLURM_JOB_ID=1 SLURM_JOB_NUM_NODES=9", False, 0, 7),
        ("SLURM_NTASKS=1 SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 PMI_SIZE=1", False, 0, 6),
    ],
    ids=["plain", "mpirun", "hydra through srun", "srun", "sbatch", "sbatch by nodes", "srun --pty"],
)
def test_launchers_are_told_from_allocations(given, variables, launched, rank, workers):
    given(variables)
    assert (under_launcher(), launcher_rank(), default_workers()) == (launched, rank, workers)


def test_a_piece_never_reaches_two_gibibytes(given):
    given(f"HPC_LCC_CHUNK_BYTES={2**31 + 8}")
    assert environment.chunk_bytes() < 2**31


@pytest.mark.parametrize("value", ["0", "-4", "big"])
def test_a_bad_setting_is_named(given, value):
    given(f"HPC_LCC_CHUNK_BYTES={value}")
    with pytest.raises(InputError, match="HPC_LCC_CHUNK_BYTES"):
        environment.chunk_bytes()
