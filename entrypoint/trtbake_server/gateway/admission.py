"""Decide whether a request may start, from the load on all workers and the phase of the whole server."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from trtbake_server.gateway import metrics
from trtbake_server.gateway.errors import ApiError
from trtbake_server.shared_state import Phase, SharedState


class Admission:
    def __init__(self, state: SharedState, worker: int, capacity: int) -> None:
        self._state, self._worker, self.capacity = state, worker, capacity
        self._deadlines: set[asyncio.Timeout] = set()

    @property
    def is_serving(self) -> bool:
        return self._state.phase == Phase.SERVING

    def require_serving(self) -> None:
        if (phase := self._state.phase) == Phase.LOADING:
            raise ApiError("The model is still loading. Wait for /health/ready.", code="loading", status=503)
        if phase == Phase.STOPPING:
            raise ApiError("This server is stopping. Send the request again.", code="stopping", status=503)

    @contextmanager
    def places(self, count: int) -> Iterator[None]:
        """Hold one place for each generation. They are taken first, so that a drain can't overlook them."""
        self._state.add_load(self._worker, count)
        try:
            if count and self._state.load > self.capacity:
                message = f"The queue is full, at {self.capacity} generations. Retry, or raise TRTBAKE_MAX_QUEUE."
                raise ApiError(message, code="queue_full", status=429)
            yield
        finally:
            self._state.add_load(self._worker, -count)

    @asynccontextmanager
    async def request(self) -> AsyncIterator[None]:
        """Count a request as running. It gets an ApiError if it is interrupted."""
        with self.places(1), metrics.running.track_inprogress():
            self.require_serving()
            deadline = asyncio.timeout(None)
            self._deadlines.add(deadline)
            try:
                async with deadline:
                    yield
            except TimeoutError:
                if not deadline.expired():
                    raise ConnectionResetError("the client stopped reading") from None
                message = "The server stopped before the answer's end. Send the request again."
                raise ApiError(message, code="stopping", status=503) from None
            finally:
                self._deadlines.remove(deadline)

    def interrupt_all(self) -> None:
        for deadline in self._deadlines:
            deadline.reschedule(asyncio.get_running_loop().time())
