import json
import os
import sys

import pytest

from hpc_lcc.errors import InputError
from hpc_lcc.studies.results import read_rows
from hpc_lcc.studies.runner import open_study
from hpc_lcc.studies.slurm import submit, write_script

SPEC = 'format = 1\nmode = "simulated"\nfunction = "gram"\ninputs = "64x4:int8"\nrepeats = 2\n'

# Stands in for the scheduler: it notes its arguments, and runs the array's tasks at once.
SBATCH = """
import json, os, re, subprocess, sys
json.dump(sys.argv[1:], open("arguments.json", "w"))
if "--partition=none" in sys.argv:
    sys.exit("sbatch: error: invalid partition")
size = int(re.search(r"--array=1-(\\d+)", open(sys.argv[-1]).read())[1])
environments = [os.environ | {"SLURM_ARRAY_TASK_ID": str(task + 1)} for task in range(size)]
tasks = [subprocess.Popen(["sh", sys.argv[-1]], env=each, stdout=2) for each in environments]
print("42;cluster")
sys.exit(max(task.wait() for task in tasks))
"""


@pytest.fixture
def opened(tmp_path, monkeypatch):
    (tmp_path / "sbatch").write_text(f"#!{sys.executable}{SBATCH}")
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def opened(lines):
        spec = tmp_path / "it's $(echo a) spec.toml"
        spec.write_text(SPEC + lines)
        return open_study(spec, tmp_path / 'out `echo b`; "%a"\n#SBATCH'), spec

    return opened


def test_tasks_that_run_at_once_merge_and_text_stays_text(opened):
    folder, spec = opened(
        '[sweep]\nworkers = [3, 4, 5]\n[slurm]\ncomment = "a; $b\\n"\nexclusive = true\nmem_per_cpu = 9'
    )
    assert submit(folder, spec, 8, ["--time=5"]) == ("42", 3)
    arguments = json.loads((folder.path / "arguments.json").read_text())
    assert arguments.pop(1).endswith('"%%a"\n#SBATCH/logs/%A_%a.log')
    assert arguments == [
        *("--parsable", "--comment=a; $b\n", "--exclusive", "--mem-per-cpu=9", "--time=5", "study.sbatch")
    ]
    assert [(row["workers"], row["round"]) for row in read_rows(folder.results)] == [
        (w, n) for w in "345" for n in (1, 2)
    ]


def test_a_task_asks_for_the_ranks_of_the_largest_measured_point(opened):
    folder, spec = opened('[[sweep]]\nworkers = 1000\n[[sweep]]\nworkers = [4, 12]\nmode = "measured"')
    assert "#SBATCH --ntasks=14\n" in write_script(folder, spec, 2).read_text()


def test_refusals_say_why(opened, monkeypatch):
    with pytest.raises(InputError, match="set by the study itself"):
        opened('workers = 4\n[slurm]\narray = "1-9"')
    folder, spec = opened('workers = 4\n[slurm]\npartition = "none"')
    with pytest.raises(InputError, match="invalid partition"):
        submit(folder, spec, None)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="login node"):
        submit(folder, spec, None)
