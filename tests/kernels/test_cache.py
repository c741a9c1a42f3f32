import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hpc_lcc.kernels import cache
from hpc_lcc.kernels.cache import cache_directory, cached

HOLDER = """
import time
from hpc_lcc.kernels.cache import cached
cached("kernel", lambda: (print(flush=True), time.sleep(60)))
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty home, and an empty temporary folder beside it."""
    for name in ("home", "temporary"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    return tmp_path / "home"


def builds_in_a_race():
    builds = []

    def build():
        builds.append(None)
        time.sleep(0.1)
        return b"code"

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(cached, ["kernel"] * 8, [build] * 8)) == [b"code"] * 8
    return len(builds)


def test_one_of_many_builds_and_later_nobody_does():
    assert [builds_in_a_race(), builds_in_a_race()] == [1, 0]


@pytest.mark.parametrize(("fate", "patience"), [(signal.SIGSTOP, 1.0), (signal.SIGKILL, 600.0)])
def test_one_takes_over_from_a_frozen_or_dead_builder(monkeypatch, fate, patience):
    monkeypatch.setattr(cache, "PATIENCE_SECONDS", patience)
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline() == b"\n"
            holder.send_signal(fate)
            assert builds_in_a_race() == 1
        finally:
            holder.kill()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(b""),
        lambda path: path.chmod(0o666),
        lambda path: path.with_name("other").replace(path),
    ],
    ids=["cut short", "empty", "writable by others", "renamed"],
)
def test_a_doubtful_file_is_built_again(spoil):
    for name in ("kernel", "other"):
        cached(name, lambda: b"old")
    spoil(cache_directory() / "kernel")
    assert cached("kernel", lambda: b"new") == b"new"
    assert cached("kernel", lambda: b"newer") == b"new"


def test_the_folder_is_private_and_follows_the_users_settings(home, monkeypatch):
    assert cache_directory() == home / ".cache" / "hpc-lcc"
    assert cache_directory().stat().st_mode & 0o077 == 0
    for variable in ("XDG_CACHE_HOME", "NUMBA_CACHE_DIR"):
        monkeypatch.setenv(variable, str(home / variable))
        assert cache_directory().parent == home / variable


def test_a_folder_that_others_can_write_is_passed_over(home):
    cached("kernel", lambda: b"planted")
    cache_directory().chmod(0o777)
    assert cached("kernel", lambda: b"own") == b"own"
    assert cache_directory().parent == home.with_name("temporary")


def test_the_folder_of_another_user_is_passed_over(monkeypatch):
    cached("kernel", lambda: b"planted")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert cache_directory() is None
    assert cached("kernel", lambda: b"own") == b"own"


def test_a_link_in_the_temporary_folder_is_not_followed(home):
    (home / ".cache").touch()
    (home.with_name("temporary") / f"hpc-lcc-{os.geteuid()}").symlink_to(home)
    assert cache_directory() is None


@pytest.mark.parametrize("broken", ["fcntl.flock", "os.replace"])
def test_a_file_system_without_locks_or_room_still_gives_the_code(monkeypatch, broken):
    def refuse(*arguments):
        raise OSError

    monkeypatch.setattr(broken, refuse)
    assert cached("kernel", lambda: b"code") == b"code"
    assert all(path.name.startswith("kernel") for path in cache_directory().iterdir())
