"""Ordered messages between ranks, without ever waiting for a peer.

Sends that nobody takes use up MPI's resources until all sends stall. So a peer has two credits: at most two
pieces that it has not begun to receive. The rest wait here, where they can still be withdrawn.
"""

import math
import os
import socket
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from time import monotonic
from typing import Any

from hpc_lcc.kernels.scratch import aligned
from hpc_lcc.runtime.buffers import Pool
from hpc_lcc.runtime.doorbell import DOZE_SECONDS
from hpc_lcc.runtime.messages import BODY, HEADER, LARGEST_HEAD, Admit, Assembler, Kind, Message, pieces
from hpc_lcc.runtime.roster import Roster

CREDITS = 2
_ROLL_CALL_SECONDS = 0.1
_SPIN_SECONDS = 5e-4
_SLOWEST_LINK = 2e8  # bytes a second; a transfer that falls behind this is presumed stuck


class _Link:
    """Both directions between this rank and one peer."""

    def __init__(self, assembler: Assembler) -> None:
        self.queue: deque[Message] = deque()  # `rest` belongs to the first of these
        self.rest: Iterator[tuple[int, Any, bool]] | None = None
        self.sends: deque[tuple[int, Any]] = deque()
        self.matched: deque[tuple[int, int, Any]] = deque()
        self.receive: Any = None
        self.assembler = assembler
        self.moved = self.hurry_until = 0.0


class Post:
    """One rank's end of the traffic. Nothing moves except within its methods."""

    def __init__(self, roster: Roster, pool: Pool, admit: Admit) -> None:
        self._roster, self._world, self._pool, self._admit = roster, roster.world, pool, admit
        self._chunk = roster.chunk
        self._waste = aligned(max(self._chunk, LARGEST_HEAD))  # reserved now, for when memory has run out
        self._links: dict[int, _Link] = {}
        self._busy: set[int] = set()  # peers with something unfinished in either direction
        self._open_sends = 0
        self._remote = len(roster.ropes) < len(roster.peers)
        self._moved = self._called_roll = monotonic()
        self.inbox: deque[Message] = deque()
        self.dead: set[int] = set()

    def send(self, peer: int, message: Message) -> None:
        if peer not in self.dead:
            link = self._link(peer)
            link.queue.append(message)
            self._advance(peer, link)

    def waiting(self, peer: int) -> Sequence[Message]:
        """The messages to a peer that have not been handed to MPI in full."""
        return self._link(peer).queue

    def withdraw(self, peer: int, stale: Callable[[Message], bool]) -> list[Message]:
        """Take back those of the waiting messages that are `stale`. The peer will never see them."""
        link = self._link(peer)
        taken = [message for message in link.queue if stale(message)]
        if taken:
            if taken[0] is link.queue[0]:
                link.rest = None
            link.queue = deque(message for message in link.queue if not stale(message))
        return taken

    def is_reading(self, peer: int) -> bool:
        """Whether a buffer that was sent to the peer may yet be read, and so must not change."""
        link = self._link(peer)
        return bool(link.queue) or any(tag == BODY for tag, _ in link.sends)

    def poll(self) -> bool:
        """Move what can move. True if the inbox holds a message."""
        # The limit keeps a peer that never stops sending from holding us here.
        for _ in range(CREDITS * self._world.size):
            if not (match := self._world.match(self._open_sends)):
                break
            source, tag, count, handle = match
            if source not in self.dead:
                link = self._link(source)
                link.matched.append((tag, count, handle))
                self._advance(source, link)
        for peer in tuple(self._busy):
            self._advance(peer, self._links[peer])
        if monotonic() - self._called_roll > _ROLL_CALL_SECONDS:
            self.call_roll()
        return bool(self.inbox)

    def wait(self, deadline: float = math.inf) -> bool:
        """Wait until the inbox holds a message (True), or until `deadline` on the monotonic clock."""
        while not self.inbox:
            if (remaining := deadline - monotonic()) <= 0:
                return self.poll()
            self.rest(remaining)  # a ring that came earlier ends this at once
            self.poll()
        return True

    def rest(self, limit: float = math.inf, also: Sequence[socket.socket] = ()) -> None:
        """Leave the core to others until there may be something to do."""
        now = monotonic()
        quiet = now - self._moved
        hurry = quiet < _SPIN_SECONDS and not self._roster.crowded
        if self._remote:  # nobody will ring
            nap = min(quiet / 4, 1e-3 if quiet < 5 else 1e-2)
        else:
            nap = DOZE_SECONDS if quiet < 1 else _ROLL_CALL_SECONDS
        for peer in self._busy:
            link, rope = self._links[peer], self._roster.ropes.get(peer)
            nap = min(nap, max((now - link.moved) / 2, 2e-4 if link.queue else 2e-3))
            # Without single-copy memory a transfer moves only while both ends poll.
            if now < link.hurry_until and (link.receive is not None or not rope):
                hurry = True
                if rope:
                    rope.ring()
        if hurry:
            os.sched_yield()
        else:
            self._roster.bell.wait(min(nap, limit), also)

    def call_roll(self) -> None:
        """Announce peers that have died, as messages of the kind GONE."""
        self._called_roll = monotonic()
        self._pool.trim()
        silent = [peer for peer, rope in self._roster.ropes.items() if not rope.holds()]
        for peer in (*silent, *self._world.dead_ranks()):
            self._bury(peer)

    def _link(self, peer: int) -> _Link:
        if peer not in self._links:
            self._links[peer] = _Link(Assembler(peer, self._pool, self._admit, self._waste))
        return self._links[peer]

    def _bury(self, peer: int) -> None:
        # Open requests stay, with their buffers: MPI cannot cancel them safely.
        if peer not in self.dead:
            self.dead.add(peer)
            self._busy.discard(peer)
            link = self._link(peer)
            link.queue, link.rest = deque(), None
            self.inbox.append(Message(Kind.GONE, source=peer))

    def _advance(self, peer: int, link: _Link) -> None:
        try:
            if link.matched or link.receive is not None:
                self._pull(peer, link)
            if link.queue or link.sends:
                self._push(peer, link)
        except self._world.Error:
            self._bury(peer)
            return
        # An open HEAD is a private copy, and can be forgotten until its credit is wanted.
        if link.queue or link.receive is not None or (link.sends and link.sends[-1][0] == BODY):
            self._busy.add(peer)
        else:
            self._busy.discard(peer)

    def _note_progress(self, link: _Link, size: int) -> None:
        self._moved = link.moved = monotonic()
        if size > HEADER.size:
            link.hurry_until = max(link.hurry_until, link.moved + 1e-3 + size / _SLOWEST_LINK)

    def _push(self, peer: int, link: _Link) -> None:
        while link.sends and link.sends[0][1].Test():
            link.sends.popleft()
            self._open_sends -= 1
        sent = False
        while link.queue and len(link.sends) < CREDITS:
            link.rest = link.rest or pieces(link.queue[0], self._chunk)
            tag, data, last = next(link.rest)
            link.sends.append((tag, self._world.send(data, peer, tag)))
            self._open_sends += 1
            self._note_progress(link, len(data))
            sent = True
            if last:
                link.queue.popleft()
                link.rest = None
        if sent and (rope := self._roster.ropes.get(peer)):
            rope.ring()

    def _pull(self, peer: int, link: _Link) -> None:
        while True:
            if link.receive is not None:
                if not link.receive.Test():
                    return
                link.receive = None
                if message := link.assembler.land():
                    self.inbox.append(message)
                elif not link.matched and (rope := self._roster.ropes.get(peer)):
                    rope.ring()  # the rest of the message may be waiting for this credit
            if not link.matched:
                return
            tag, count, handle = link.matched.popleft()
            if 0 <= count <= self._waste.size:
                link.receive = handle.Irecv(link.assembler.place(tag, count))
                self._note_progress(link, count)
            else:  # no honest piece is this large; it stays with its sender
                self.inbox.append(link.assembler.garbage())
