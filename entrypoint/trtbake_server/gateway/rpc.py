"""A gRPC client for one case: send one message to a server on this machine, and read its replies.

grpcio's asyncio client takes up to several times the CPU time for a token (see benchmarks/gateway). This one
takes all waiting messages from one read of the socket. The framing is that of RFC 9113. Reply headers are not
decoded: Triton reports errors and the end of an answer in its messages.
"""

import asyncio
import struct
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Protocol, cast

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
END_STREAM, ACK, END_HEADERS, PADDED = 1, 1, 4, 8
MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE = 3, 4
CANCEL = 8
# Length and type share the first word. The flags and the stream follow.
FRAME = struct.Struct(">IBI")
MESSAGE = struct.Struct(">BI")
SETTING = struct.Struct(">HI")
LARGEST_NUMBER = 2**31 - 1
DEFAULT_WINDOW = 65535
FRAME_BYTES = 16384
# How far the server may run ahead of a reader. This is what slows a stream down to its client's pace.
CALL_WINDOW = 128 * 1024
ACKNOWLEDGED_AT = CALL_WINDOW // 2


class Reader(Protocol):
    def skim(self, unread: bytes) -> bool:
        """A short cut: take all unread bytes of the call, length prefixes included, or say False and do nothing."""

    def read(self, messages: list[bytes]) -> bool:
        """Take the messages that have arrived, and say whether more may come at once."""


class _FirstReply:
    message: bytes | None = None

    def skim(self, unread: bytes) -> bool:
        return False

    def read(self, messages: list[bytes]) -> bool:
        self.message = messages[0]
        return False


def with_length(message: bytes) -> bytes:
    return MESSAGE.pack(0, len(message)) + message


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return FRAME.pack(len(payload) << 8 | kind, flags, stream) + payload


def _header_block(headers: Mapping[str, str]) -> bytes:
    """HPACK's plainest form: literal names and values, each under 127 bytes, and no table."""
    fields = [(name.encode(), value.encode()) for name, value in headers.items()]
    assert all(len(part) < 127 for field in fields for part in field)
    return b"".join(b"\0%c%b%c%b" % (len(name), name, len(value), value) for name, value in fields)


@cache
def _target_headers(method: str) -> bytes:
    return _header_block({":method": "POST", ":scheme": "http", ":path": method, ":authority": "localhost"})


class Call:
    def __init__(self, connection: "Connection", stream: int, message: bytes) -> None:
        self._connection, self._stream = connection, stream
        self.unsent = with_length(message)
        self.send_window = connection.initial_send_window
        self.received = b""
        self.unacknowledged = 0
        self._ended = False
        self._reader: Reader | None = None
        self._paused: asyncio.Future[bool]

    async def feed(self, reader: Reader) -> bool:
        """Give messages to `reader` until it wants a pause (True) or the call is over (False).

        It is called straight from the socket's callback, which saves waking a task for each token.
        During a pause the call's window stays as it is, and so the server soon stops sending.
        """
        self._reader, self._paused = reader, self._connection.loop.create_future()
        try:
            self.deliver()
            return bool(await self._paused)
        finally:
            self._reader = None

    def deliver(self) -> None:
        if not (reader := self._reader):
            return
        try:
            if reader.skim(self.received):
                self.received = b""
            elif (messages := self._whole_messages()) and not reader.read(messages):
                self._pause(True)
                return
            if self._ended:
                self._pause(False)
            elif self.unacknowledged >= ACKNOWLEDGED_AT:
                self._connection.send(WINDOW_UPDATE, 0, self._stream, self.unacknowledged.to_bytes(4))
                self.unacknowledged = 0
        except Exception as error:
            # Left to the event loop, it would close the connection that all calls share.
            self._pause(error)

    def _pause(self, outcome: bool | Exception) -> None:
        self._reader = None
        if self._paused.cancelled():
            return
        if isinstance(outcome, Exception):
            self._paused.set_exception(outcome)
        else:
            self._paused.set_result(outcome)

    def end(self) -> None:
        self._ended = True
        self.deliver()

    def _whole_messages(self) -> list[bytes]:
        data, start, messages = self.received, 0, []
        size = len(data)
        while start + 5 <= size and (end := start + 5 + MESSAGE.unpack_from(data, start)[1]) <= size:
            messages.append(data[start + 5 : end])
            start = end
        self.received = data[start:]
        return messages

    def cancel(self) -> None:
        if not self._ended:
            self._connection.send(RST_STREAM, 0, self._stream, CANCEL.to_bytes(4))
            self._connection.finish(self._stream)


class Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.initial_send_window = self._send_window = DEFAULT_WINDOW
        self._calls: dict[int, Call] = {}
        self._sending: dict[int, Call] = {}
        self._most_calls = LARGEST_NUMBER
        self._next_stream = 1
        self._unparsed = b""
        self._unacknowledged = 0
        self._retired = False

    @property
    def has_room(self) -> bool:
        return not self._retired and len(self._calls) < self._most_calls and self._next_stream < LARGEST_NUMBER

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.write(PREFACE)
        self.send(SETTINGS, 0, 0, SETTING.pack(INITIAL_WINDOW_SIZE, CALL_WINDOW))
        self.send(WINDOW_UPDATE, 0, 0, (LARGEST_NUMBER - DEFAULT_WINDOW).to_bytes(4))

    def connection_lost(self, error: Exception | None) -> None:
        self.retire(after=0)

    def send(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        self._write(_frame(kind, flags, stream, payload))

    def _write(self, data: bytes) -> None:
        if data and not self._transport.is_closing():
            self._transport.write(data)

    def start(self, headers: bytes, message: bytes) -> Call:
        stream, self._next_stream = self._next_stream, self._next_stream + 2
        call = self._calls[stream] = self._sending[stream] = Call(self, stream, message)
        self._write(_frame(HEADERS, END_HEADERS, stream, headers) + self._sendable())
        return call

    def finish(self, stream: int) -> None:
        self._sending.pop(stream, None)
        if call := self._calls.pop(stream, None):
            call.end()
        if self._retired and not self._calls:
            self._transport.close()

    def retire(self, after: int = LARGEST_NUMBER) -> None:
        """Take no new calls, end those whose stream is above `after`, and close once the rest have ended."""
        self._retired = True
        for stream in [stream for stream in self._calls if stream > after]:
            self.finish(stream)
        if not self._calls:
            self._transport.close()

    def _sendable(self) -> bytes:
        """As much of the waiting requests as the server's windows allow."""
        frames = []
        for stream, call in list(self._sending.items()):
            while (size := min(len(call.unsent), FRAME_BYTES, call.send_window, self._send_window)) > 0:
                part, call.unsent = call.unsent[:size], call.unsent[size:]
                frames.append(_frame(DATA, 0 if call.unsent else END_STREAM, stream, part))
                call.send_window -= size
                self._send_window -= size
            if not call.unsent:
                del self._sending[stream]
        return b"".join(frames)

    def data_received(self, data: bytes) -> None:
        data, start = self._unparsed + data, 0
        # A call with several messages here gets them together, which is how a worker that has fallen behind catches up.
        served: dict[int, Call] = {}
        while start + 9 <= len(data):
            word, flags, stream = FRAME.unpack_from(data, start)
            if (end := start + 9 + (size := word >> 8)) > len(data):
                break
            kind, payload, start = word & 255, data[start + 9 : end], end
            if kind != DATA:
                self._control(kind, flags, stream, payload)
                continue
            self._unacknowledged += size
            if call := self._calls.get(stream):
                call.received += payload[1 : size - payload[0]] if flags & PADDED else payload
                call.unacknowledged += size
                served[stream] = call
            if flags & END_STREAM:
                self.finish(stream)
        self._unparsed = data[start:]
        for call in served.values():
            call.deliver()
        if self._unacknowledged > LARGEST_NUMBER // 2:
            self.send(WINDOW_UPDATE, 0, 0, self._unacknowledged.to_bytes(4))
            self._unacknowledged = 0

    def _control(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        if kind == RST_STREAM or (kind == HEADERS and flags & END_STREAM):
            self.finish(stream)
        elif kind == PING and not flags & ACK:
            self.send(PING, ACK, 0, payload)
        elif kind == GOAWAY:
            self.retire(after=int.from_bytes(payload[:4]))
        elif kind == SETTINGS and not flags & ACK:
            self._apply(dict(SETTING.iter_unpack(payload)))
            self._write(_frame(SETTINGS, ACK, 0) + self._sendable())
        elif kind == WINDOW_UPDATE:
            if stream == 0:
                self._send_window += int.from_bytes(payload)
            elif call := self._sending.get(stream):
                call.send_window += int.from_bytes(payload)
            self._write(self._sendable())

    def _apply(self, settings: Mapping[int, int]) -> None:
        self._most_calls = settings.get(MAX_CONCURRENT_STREAMS, self._most_calls)
        change = settings.get(INITIAL_WINDOW_SIZE, self.initial_send_window) - self.initial_send_window
        self.initial_send_window += change
        for call in self._sending.values():
            call.send_window += change


class Channel:
    """Connects when first needed, and again whenever its connection is full or gone."""

    def __init__(self, host: str, port: int, metadata: Mapping[str, str]) -> None:
        self._host, self._port = host, port
        self._common = _header_block({"te": "trailers", "content-type": "application/grpc", **metadata})
        self._connection: Connection | None = None
        self._connecting = asyncio.Lock()

    async def call(self, method: str, message: bytes) -> Call:
        async with self._connecting:
            if not (self._connection and self._connection.has_room):
                self.close()
                loop = asyncio.get_running_loop()
                _, self._connection = await loop.create_connection(Connection, self._host, self._port)
                if not self._connection.has_room:
                    raise ConnectionResetError("the server closed the connection at once")
            return self._connection.start(_target_headers(method) + self._common, message)

    async def ask(self, method: str, message: bytes) -> bytes | None:
        """The one reply of a unary method, or None if the server is not there or refuses."""
        reply = _FirstReply()
        with suppress(OSError):
            await (await self.call(method, message)).feed(reply)
        return reply.message

    def close(self) -> None:
        if self._connection:
            self._connection.retire()
            self._connection = None
