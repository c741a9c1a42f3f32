"""Studies as job arrays: jobs/study.sbatch, and `hpc-lcc study --slurm`."""

import csv
import itertools
import tomllib
from pathlib import Path

import pytest

SMALL = """
format = 1
function = "gram"
inputs = ["200x16:int8"]
repeats = 3
workers = 3

[sweep]
code = ["lagrange", "uncoded", "replication"]

[slurm]
job-name = "a name; with $(text)"
"""


def finished_rounds(folder):
    """The point and round of each row. A study compares every result with NumPy's, and says so in its row."""
    with Path(folder, "results.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert {(row["status"], row["checked"]) for row in rows} == {("ok", "exact")}

    return [(row["point"], int(row["round"])) for row in rows]


def every_round(points, repeats):
    return list(itertools.product([f"p{n}" for n in range(1, points + 1)], range(1, repeats + 1)))


@pytest.fixture
def small(activated):
    Path("my study.toml").write_text(SMALL)
    return ["my study.toml", "-o", "my results"]


def test_the_array_runs_the_example(slurm):
    spec = tomllib.loads(Path("jobs/quick-study.toml").read_text())
    assert slurm.run("jobs/study.sbatch").statuses == [0] * 4
    points = len(spec["schemes"]) * len(spec["sweep"]["workers"])
    assert finished_rounds("quick") == every_round(points, spec["repeats"])


def test_an_array_of_another_size_adds_only_what_is_missing(slurm, small):
    slurm.call("hpc-lcc", "study", *small, "--shard", "2/3")
    before = Path("my results/results.csv").read_text().splitlines()
    assert len(before) == 1 + 3
    assert slurm.run("--array=0-1", "--ntasks=5", "jobs/study.sbatch", *small).statuses == [0, 0]
    assert finished_rounds("my results") == every_round(3, 3)
    assert set(before) < set(Path("my results/results.csv").read_text().splitlines())


def test_an_array_with_gaps_is_refused(slurm, small):
    ended = slurm.run("--array=1,3", "jobs/study.sbatch", *small)
    assert ended.statuses == [2, 2]
    assert "--array=1-2" in ended.log
    assert not Path("my results").exists()


def test_study_submits_its_own_array(slurm, small):
    """Each task spans both nodes."""
    job = slurm.call("hpc-lcc", "study", *small, "--slurm", "--shards", "2", "--sbatch=--nodes=2")
    assert slurm.wait(job).statuses == [0, 0]
    assert finished_rounds("my results") == every_round(3, 3)
    assert "JobName=a name; with $(text)" in slurm.call("scontrol", "show", "job", job)
