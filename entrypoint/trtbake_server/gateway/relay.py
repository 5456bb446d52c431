"""Take one generation's tokens to the reply, and time them."""

from json.encoder import encode_basestring_ascii
from time import perf_counter

from trtbake_server.gateway import metrics
from trtbake_server.gateway.choice import Choice
from trtbake_server.gateway.replies import Reply
from trtbake_server.gateway.sending import Stencil
from trtbake_server.gateway.token_metrics import TokenMetrics


class Relay:
    def __init__(self, choice: Choice, reply: Reply, token_metrics: TokenMetrics, arrived: float) -> None:
        self._choice, self._reply, self._token_metrics, self._arrived = choice, reply, token_metrics, arrived
        self._previous = 0.0
        # Set while the next token may take the short cut.
        self._stencil: Stencil | None = None
        self._texts, self._end_tokens = choice.pieces.of_one_token, choice.end_tokens

    def take_plain(self, token: int) -> bool:
        """Most tokens are just their own text, for a client that keeps up. They skip the steps of `take`."""
        if not self._stencil or not (text := self._texts.get(token)) or token in self._end_tokens:
            return False
        transport, template, size = self._stencil
        if transport.is_closing() or transport.get_write_buffer_size():
            return False
        now, quoted = perf_counter(), encode_basestring_ascii(text).encode()
        self._token_metrics.add(1, now - self._previous)
        self._previous = now
        self._choice.token_count += 1
        transport.write(template % (size + len(quoted), quoted))
        return True

    def take(self, tokens: list[int]) -> bool:
        now, delta = perf_counter(), self._choice.add(tokens)
        if self._previous:
            self._token_metrics.add(len(delta.tokens), now - self._previous)
        else:
            self._token_metrics.add(len(delta.tokens), None)
            metrics.time_to_first_token.observe(now - self._arrived)
        self._previous = now
        takes_more = self._reply.add(delta)
        self._stencil = self._reply.stencil(delta.index) if self._choice.is_plain else None
        return takes_more and not self._choice.stopped

    async def catch_up(self) -> bool:
        # An engine that is no longer needed must not wait for a slow client.
        if not self._choice.stopped:
            await self._reply.catch_up()
        return not self._choice.stopped
