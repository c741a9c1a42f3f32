import pytest

from hpc_lcc.studies.runner import open_study, run_study

SIMULATED = """
format = 1
mode = "simulated"
function = "matvec"
inputs = ["24Px8:int8", "8:int8"]
delay = "shifted-exp:0.01:0.05"
repeats = 4
"""


@pytest.fixture
def study(tmp_path):
    """Run a spec, by default as lines added to a small simulated one, and return its folder."""

    def study(lines, shard=None, head=SIMULATED):
        (tmp_path / "spec.toml").write_text(head + lines)
        folder = open_study(tmp_path / "spec.toml", tmp_path / "out")
        run_study(folder, tmp_path, shard)
        return folder

    return study
