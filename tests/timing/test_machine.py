import pytest

from hpc_lcc.errors import InputError
from hpc_lcc.timing.machine import Machine, default_cores


def test_only_a_job_of_workstation_size_is_taken_to_share_this_machine(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: {0, 1, 2})
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    assert (default_cores(64), default_cores(65), Machine("local").cores) == (3, "each", 3)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert default_cores(8) == "each"


def test_master_and_fusion_need_cores_too():
    assert (Machine("9").shared_cores(8), Machine(10).shared_cores(8)) == (9, None)


@pytest.mark.parametrize(
    "setting", [{"cores": 0}, {"cores": "two"}, {"latency": "-1"}, {"bandwidth": "1e400"}]
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(InputError, match=f"--{next(iter(setting))} must"):
        Machine(**setting)
