import dataclasses
import importlib.metadata

import pytest

from hpc_lcc.cli import VERBS, run
from hpc_lcc.options import CODES, Options, RunOptions


@pytest.mark.parametrize("verb", VERBS)
def test_every_listed_verb_has_help(hpc_lcc, verb):
    assert f"\n  {verb} " in hpc_lcc("--help").stdout
    ended = hpc_lcc(f"{verb} --help")
    assert (ended.status, ended.stdout.split()[:3]) == (0, ["Usage:", "hpc-lcc", verb])


def test_version(hpc_lcc):
    assert hpc_lcc("--version") == (0, f"hpc-lcc {importlib.metadata.version('hpc-lcc')}\n", "")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("rnu", "no command 'rnu'"),
        ("run gram x.npy", "--output"),
        ("run gram -o y.npy", "INPUT"),
        ("plan gram x.npy --colluder 1", "--colluders"),
        ("plan gram x.npy --workers many", "--workers"),
    ],
)
def test_a_usage_error_is_one_line(hpc_lcc, line, cause):
    status, stdout, stderr = hpc_lcc(line)
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert cause in stderr


def test_run_offers_every_option_of_the_library():
    offered = {parameter.name: parameter for parameter in run.command.params}
    wanted = {field.name for kind in (Options, RunOptions) for field in dataclasses.fields(kind)}
    assert wanted - offered.keys() == {"progress"}
    assert all(code in offered["code"].help for code in CODES)
