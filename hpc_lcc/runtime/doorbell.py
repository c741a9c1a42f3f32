"""Lets a rank sleep until a rank on the same host has sent it something.

MPI can only be polled, and its blocking calls spin, which takes the cores from those who have work. So each
rank binds a datagram socket with no file behind it. A ring is empty and proves nothing: at worst, a stranger
causes a needless poll. The socket closes with its process, which also tells a neighbour of a death.
"""

import secrets
import select
import socket
from collections.abc import Sequence
from contextlib import suppress

NAME_BYTES = 32


def _socket() -> socket.socket:
    bell = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    bell.setblocking(False)
    return bell


def _address(name: bytes) -> bytes:
    return b"\0hpc-lcc-" + name


class Doorbell:
    """This rank's bell."""

    def __init__(self) -> None:
        self.name = secrets.token_hex(NAME_BYTES // 2).encode()
        self._socket = _socket()
        with suppress(FileNotFoundError):  # only Linux has such addresses; elsewhere all ranks poll
            self._socket.bind(_address(self.name))

    def wait(self, seconds: float, also: Sequence[socket.socket] = ()) -> None:
        """Sleep until the bell rings, one of `also` can be read, or the time has passed."""
        select.select([self._socket, *also], (), (), seconds)
        with suppress(BlockingIOError):
            while True:
                self._socket.recv(1)

    def outlast_python(self) -> None:
        """Stay open while the interpreter shuts down, so that neighbours do not take that for a death."""
        self._socket.detach()


class Rope:
    """The way to another rank's bell."""

    def __init__(self, name: bytes) -> None:
        self._address = _address(name)
        self._socket = _socket()

    def holds(self) -> bool:
        """Whether that rank is on this host, and alive."""
        return self._socket.connect_ex(self._address) == 0

    def ring(self) -> None:
        try:  # noqa: SIM105 - `suppress` would cost as much as the ring
            self._socket.send(b"")
        except OSError:  # it is dead, or frozen with enough rings to wake to
            pass

    def close(self) -> None:
        self._socket.close()
