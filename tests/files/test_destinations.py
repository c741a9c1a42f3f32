import os
from pathlib import Path

import numpy as np
import pytest

from hpc_lcc.errors import InputError
from hpc_lcc.files import check_output, replacing

INPUTS = ["in.npy", "many.npz:a", "f.py", "shares/worker-1.npz"]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("shares", "folder.npy"):
        os.mkdir(folder)
    for path in ("in.npy", "f.py", "shares/worker-1.npz"):
        Path(path).write_text("precious")
    for path in ("many.npz", "other.npz"):
        np.savez(path, a=1)
    os.symlink("in.npy", "soft.npy")
    os.link("in.npy", "hard.npy")
    os.symlink(".", "here")
    os.symlink("loop.npy", "loop.npy")


@pytest.mark.parametrize(
    ("output", "keywords", "message"),
    [
        ("in.npy", {}, "would overwrite the input in.npy"),
        ("soft.npy", {}, "would overwrite the input in.npy"),
        ("hard.npy", {}, "would overwrite the input in.npy"),
        ("here/shares/../in.npy", {}, "would overwrite the input in.npy"),
        ("many.npz:b", {}, "would overwrite the input many.npz"),
        ("other.npz:b", {}, "lose a in it"),
        ("out.npy", {"report": "f.py"}, "the report f.py would overwrite the input"),
        ("out.npy", {"report": "here/out.npy"}, "would overwrite the output"),
        ("out.npy", {"report": "absent/r.json"}, "there is no folder"),
        ("out.npy", {"dump_shares": "here/shares"}, "would overwrite the input shares/worker-1.npz"),
        ("worker-2.npz", {"dump_shares": "."}, "would overwrite the output"),
        ("out.npy", {"dump_shares": "out.npy"}, "would overwrite the output"),
        ("out.npy", {"dump_shares": "f.py/shares"}, "needs a folder"),
        ("absent/out.npy", {}, "there is no folder"),
        ("folder.npy", {}, "it is a folder"),
        ("x" * 300 + ".npy", {}, "name too long"),
        ("out.xlsx", {}, "cannot tell the format"),
        ("out.npy.gz", {}, "cannot tell the format"),
        ("out.mat:1st", {}, "cannot name an array"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(output, keywords, message):
    with pytest.raises(InputError, match=message):
        check_output(output, INPUTS, **keywords)


def test_a_sound_destination_is_left_as_it_was():
    before = sorted(os.listdir())
    check_output("other.npz:a", INPUTS, report="report.json", dump_shares="new/shares")
    assert sorted(os.listdir()) == before


def test_replacing_follows_a_link_and_keeps_permissions():
    os.chmod("in.npy", 0o600)
    with replacing("soft.npy") as temporary:
        temporary.write_text("new")
        assert Path("in.npy").read_text() == "precious"
    assert Path("soft.npy").is_symlink()
    assert (Path("in.npy").read_text(), Path("in.npy").stat().st_mode & 0o777) == ("new", 0o600)


def test_an_interrupted_write_leaves_no_trace():
    before = sorted(os.listdir())
    with pytest.raises(KeyboardInterrupt), replacing("in.npy") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert (sorted(os.listdir()), Path("in.npy").read_text()) == (before, "precious")
