"""Keep a crowd of requests from stopping the tokens of running answers.

Starting and ending a request cost as much as many tokens. The event loop would do so for all that are due before
it read from Triton again, and 256 requests at once would stop every stream for a tenth of a second.
"""

import asyncio
import socket
from collections import deque
from collections.abc import Callable
from typing import cast

from trtbake_server.workers import BACKLOG

TURNS_PER_ROUND = 2
# With more unread, a connection goes out of turn, so that aiohttp's limits on memory apply.
MOST_WAITING_BYTES = 64 * 1024


class Turns:
    """A round is one pass of the event loop, which reads its sockets once."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[Callable[[], None]] = deque()
        self._left = TURNS_PER_ROUND

    def take(self) -> bool:
        """Whether there was a turn left in this round."""
        if self._left == TURNS_PER_ROUND:
            self._loop.call_soon(self._next_round)
        if not self._left:
            return False
        self._left -= 1
        return True

    def queue(self, work: Callable[[], None]) -> None:
        """For after `take` has refused."""
        self._waiting.append(work)

    async def wait(self) -> None:
        if not self.take():
            self.queue((turn := asyncio.Event()).set)
            await turn.wait()

    def _next_round(self) -> None:
        self._left = TURNS_PER_ROUND
        while self._waiting and self.take():
            self._loop.call_soon(self._waiting.popleft())


class InTurn(asyncio.Protocol):
    """Hands a connection's bytes to `inner` when it is their turn."""

    def __init__(self, inner: asyncio.Protocol, turns: Turns) -> None:
        self._inner, self._turns, self._unread = inner, turns, b""

    def data_received(self, data: bytes) -> None:
        is_queued, self._unread = bool(self._unread), self._unread + data
        if len(self._unread) > MOST_WAITING_BYTES or (not is_queued and self._turns.take()):
            self._hand_over()
        elif not is_queued:
            self._turns.queue(self._hand_over)

    def _hand_over(self) -> None:
        data, self._unread = self._unread, b""
        if data:
            try:
                self._inner.data_received(data)
            except Exception:
                # As the event loop does, where the call is its own.
                self._transport.abort()
                raise

    def eof_received(self) -> bool | None:
        self._hand_over()
        return self._inner.eof_received()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._inner.connection_made(transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._unread = b""
        self._inner.connection_lost(error)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()


async def listen(new_protocol: Callable[[], asyncio.Protocol], listener: socket.socket, turns: Turns) -> asyncio.Server:
    loop = asyncio.get_running_loop()
    return await loop.create_server(lambda: InTurn(new_protocol(), turns), sock=listener, backlog=BACKLOG)
