import signal
from typing import NamedTuple

import pytest

from hpc_lcc.cli import main


class Ended(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def hpc_lcc(capsys):
    """Run a command line, split at spaces, in this process."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def run(line):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        return Ended(ended.value.code, *capsys.readouterr())

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)
