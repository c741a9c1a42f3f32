import csv

import pytest

from hpc_lcc.errors import InputError
from hpc_lcc.studies.folder import Folder, Shard
from hpc_lcc.studies.results import read_rows

SWEEP = "[sweep]\nworkers = [2, 6]\ncolluders = [0, 1, 2]\n"


@pytest.mark.parametrize("kept", [0.2, 0.5, 0.99])
def test_a_cut_table_resumes_to_the_same_bytes(study, kept):
    results = study(SWEEP).results
    whole = results.read_bytes()
    results.write_bytes(whole[: int(kept * len(whole))])
    study(SWEEP)
    assert sorted(results.read_bytes().splitlines()) == sorted(whole.splitlines())


def test_resuming_keeps_recorded_rounds_and_added_columns(study):
    results = study(SWEEP).results
    rows = list(csv.DictReader(results.read_text().splitlines()))
    with results.open("w", newline="") as file:
        writer = csv.DictWriter(file, [*rows[0], "Mine"], delimiter=";")
        writer.writeheader()
        writer.writerow(rows[1] | {"seconds": "7,5", "Mine": "-3"})
    resumed = study(SWEEP).rows()
    assert len(resumed) == len(rows) == len(read_rows(results))
    assert (resumed[1]["seconds"], resumed[1]["mine"]) == (7.5, "-3")


def test_shards_merge_to_the_whole_study_even_if_their_number_changes(study, tmp_path):
    whole = study(SWEEP).rows()
    (tmp_path / "out").rename(tmp_path / "whole")
    assert {row["point"] for row in study(SWEEP, Shard(2, 3)).rows()} == {"p2", "p5"}
    for index in (2, 1):
        folder = study(SWEEP, Shard(index, 2))
    assert read_rows(folder.results) == whole
    assert {row["point"] for row in read_rows(folder.path / "shards" / "1-of-2.csv")} == {"p1", "p3"}


def test_the_rounds_of_a_shard_that_never_merged_are_read(study):
    folder = study(SWEEP, Shard(1, 1))
    rows = folder.rows()
    folder.results.unlink()
    assert Folder.open(folder.path).rows() == rows


def test_a_table_has_one_writer(study):
    folder = study(SWEEP, Shard(1, 3))
    with folder.writer(Shard(2, 3)):
        study(SWEEP, Shard(3, 3))
        for shard in (None, Shard(2, 3)):
            with pytest.raises(InputError, match="another process"):
                study(SWEEP, shard)


def test_a_changed_spec_is_noticed_and_nothing_is_lost(study):
    before = study(SWEEP).results.read_bytes()
    for lines, name in [("seed = 1\n" + SWEEP, "`seed`"), (SWEEP.replace("6", "7"), "`sweep`")]:
        with pytest.raises(InputError, match=f"before {name} changed"):
            study(lines)
    folder = study('# a comment\ntitle = "New"\n' + SWEEP + "[slurm]\ntime = 5\n")
    assert (folder.results.read_bytes(), Folder.open(folder.path).spec.title) == (before, "New")


def test_a_changed_file_is_noticed(study, tmp_path):
    head = 'format = 1\nmode = "simulated"\nfunction = "f.py:f"\ninputs = "data.csv"\nworkers = 4\n'
    files = {"f.py": "def f(x):\n    return x * x\n", "data.csv": "1,2\n3,4\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    study("", head=head)
    for name, text in files.items():
        (tmp_path / name).write_text(text.replace("*", "+").replace("4", "5"))
        with pytest.raises(InputError, match=f"the file {name} changed"):
            study("", head=head)
        (tmp_path / name).write_text(text)


def test_somebody_elses_results_are_not_overwritten(study, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "results.csv").write_text("mine")
    with pytest.raises(InputError, match="new folder"):
        study(SWEEP)
    assert (tmp_path / "out" / "results.csv").read_text() == "mine"


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", "a/b", "1/2/3"])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(InputError, match="from 1 to N"):
        Shard.parse(text)
