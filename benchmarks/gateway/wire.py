"""How long tokens stay in the gateway, from a capture of its two ports. The kernel takes the times."""

import re
import signal
import struct
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from server import Server

from trtbake_server.gateway.rpc import DATA, FRAME, HEADERS

# A response ends with its two raw outputs: the token, and its length.
ONE_TOKEN_LONG = b"\x32\x04\x01\0\0\0"
RESPONSE_END = re.compile(rb"\x32\x04(..\0\0)" + ONE_TOKEN_LONG, re.DOTALL)
EVENT = re.compile(rb'"id":"([^"]+)".*?"text":"([ \d]*)"')
FILE_HEADER_BYTES, ETHERNET_BYTES = 24, 14
PACKET, TCP = struct.Struct("=IIII"), struct.Struct(">HHI")


class Segment(NamedTuple):
    time: float
    source: int
    target: int
    payload: bytes


@dataclass
class Exchange:
    """A request and its answer, on one side of the gateway. Each time is when the bytes were sent."""

    asked: float
    tokens: list[int] = field(default_factory=list)
    times: list[float] = field(default_factory=list)

    def add(self, tokens: list[int], sent: float) -> None:
        self.tokens += tokens
        self.times += [sent] * len(tokens)


@dataclass
class Delays:
    """In milliseconds."""

    # Of each token, from Triton's sending it to the gateway's.
    held: list[float] = field(default_factory=list)
    # Of each answer: the time to its first token as the client saw it, less the time as Triton gave it.
    added_to_first: list[float] = field(default_factory=list)


@contextmanager
def captured(server: Server, delays: Delays) -> Iterator[None]:
    """`delays` is added to at the end."""
    ports = server.ports
    # A bare acknowledgement has 66 bytes.
    wanted = f"(port {ports['grpc']} or port {ports['openai']}) and greater 67"
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        command = ["tcpdump", "--interface=lo", "--buffer-size=262144", "-w", "-", wanted]
        with subprocess.Popen(command, stdout=file, stderr=subprocess.PIPE, text=True) as capture:
            try:
                if "listening" not in (line := capture.stderr.readline()):
                    raise SystemExit(f"{line}Run this as root, or with --no-capture.")
                server.keep_off_the_gateways_cores(capture.pid)
                yield
            finally:
                # The kernel hands over a part-filled buffer only after a second.
                time.sleep(1.5)
                capture.send_signal(signal.SIGINT)
                capture.stderr.read()
        segments = list(_segments(Path(file.name).read_bytes()))
    # An answer is recognized on both sides by its tokens.
    inner = {tuple(exchange.tokens): exchange for exchange in _with_triton(segments, ports["grpc"])}
    for outer in _with_clients(segments, ports["openai"]):
        if came := inner.get(tuple(outer.tokens)):
            delays.held += [(left - arrived) * 1000 for arrived, left in zip(came.times, outer.times, strict=True)]
            delays.added_to_first.append((came.asked - outer.asked + outer.times[0] - came.times[0]) * 1000)


def _segments(capture: bytes) -> Iterator[Segment]:
    """Those of a pcap file, in TCP's order. Even on loopback, bytes may be out of order or be sent again."""
    start, origins, found = FILE_HEADER_BYTES, {}, []
    while start < len(capture):
        seconds, microseconds, size, _ = PACKET.unpack_from(capture, start)
        ip, start = start + PACKET.size + ETHERNET_BYTES, start + PACKET.size + size
        source, target, sequence = TCP.unpack_from(capture, tcp := ip + (capture[ip] & 15) * 4)
        if payload := capture[tcp + (capture[tcp + 12] >> 4) * 4 : start]:
            position = (sequence - origins.setdefault((source, target), sequence - 2**30)) % 2**32
            found.append((position, Segment(seconds + microseconds / 1e6, source, target, payload)))
    ends: dict[tuple[int, int], int] = {}
    for position, segment in sorted(found):
        seen = max(ends.get(connection := (segment.source, segment.target), 0) - position, 0)
        if seen < len(segment.payload):
            ends[connection] = position + len(segment.payload)
            yield segment._replace(payload=segment.payload[seen:])


def _frames(segments: Iterable[Segment]) -> Iterator[tuple[Segment, int, int, bytes]]:
    """HTTP/2 frames: the segment that completes each, and its kind, stream and payload."""
    unread: dict[tuple[int, int], bytes] = defaultdict(bytes)
    for segment in segments:
        data, start = unread[connection := (segment.source, segment.target)] + segment.payload, 0
        while start + FRAME.size <= len(data):
            word, _, stream = FRAME.unpack_from(data, start)
            if (end := start + FRAME.size + (word >> 8)) > len(data):
                break
            yield segment, word & 255, stream, data[start + FRAME.size : end]
            start = end
        unread[connection] = data[start:]


def _with_triton(segments: list[Segment], port: int) -> Iterable[Exchange]:
    calls = {
        (segment.source, stream): Exchange(segment.time)
        for segment, kind, stream, _ in _frames(one for one in segments if one.target == port)
        if kind == HEADERS
    }
    messages: dict[tuple[int, int], bytes] = defaultdict(bytes)
    for segment, kind, stream, payload in _frames(one for one in segments if one.source == port):
        if kind == DATA and (call := (segment.target, stream)) in calls:
            messages[call] += payload
            if found := RESPONSE_END.findall(messages[call]):
                calls[call].add([int.from_bytes(token, "little") for token in found], segment.time)
                messages[call] = messages[call].rpartition(ONE_TOKEN_LONG)[2]
    return calls.values()


def _with_clients(segments: list[Segment], port: int) -> Iterable[Exchange]:
    requests: dict[int, list[float]] = defaultdict(list)
    for segment in segments:
        if segment.target == port and segment.payload.startswith(b"POST"):
            requests[segment.source].append(segment.time)
    answers: dict[bytes, Exchange] = {}
    for segment in segments:
        for name, text in EVENT.findall(segment.payload) if segment.source == port else ():
            if name not in answers:
                answers[name] = Exchange(max(asked for asked in requests[segment.target] if asked < segment.time))
            answers[name].add([int(word) for word in text.split()], segment.time)
    return answers.values()
