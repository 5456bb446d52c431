"""How long tokens stay in the gateway, from a capture of its two ports. The kernel takes the times."""

import re
import signal
import struct
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from server import Server

from trtbake_server.gateway.rpc import DATA, FRAME

# A response ends with its two raw outputs: the token, and its length.
ONE_TOKEN_LONG = b"\x32\x04\x01\0\0\0"
RESPONSE_END = re.compile(rb"\x32\x04(..\0\0)" + ONE_TOKEN_LONG, re.DOTALL)
EVENT = re.compile(rb'"id":"([^"]+)".*?"text":"([ \d]*)"')
FILE_HEADER_BYTES, ETHERNET_BYTES = 24, 14
PACKET, TCP = struct.Struct("=IIII"), struct.Struct(">HHI")

# The tokens of each, with the time when they were sent.
Answers = dict[Hashable, list[tuple[int, float]]]


class Segment(NamedTuple):
    time: float
    source: int
    target: int
    payload: bytes


@contextmanager
def captured(server: Server) -> Iterator[list[float]]:
    """The list is filled at the end, with each token's milliseconds from Triton's sending it to the gateway's."""
    ports, holds = server.ports, []
    # A bare acknowledgement has 66 bytes.
    wanted = f"(src port {ports['grpc']} or src port {ports['openai']}) and greater 67"
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        command = ["tcpdump", "--interface=lo", "--buffer-size=262144", "-w", "-", wanted]
        with subprocess.Popen(command, stdout=file, stderr=subprocess.PIPE, text=True) as capture:
            try:
                if "listening" not in (line := capture.stderr.readline()):
                    raise SystemExit(f"{line}Run this as root, or with --no-capture.")
                server.keep_off_the_gateways_cores(capture.pid)
                yield holds
            finally:
                # The kernel hands over a part-filled buffer only after a second.
                time.sleep(1.5)
                capture.send_signal(signal.SIGINT)
                capture.stderr.read()
        holds += _holds(Path(file.name).read_bytes(), ports["grpc"])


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


def _from_triton(segments: Iterable[Segment]) -> Answers:
    answers: Answers = defaultdict(list)
    unread: dict[int, bytes] = defaultdict(bytes)
    messages: dict[tuple[int, int], bytes] = defaultdict(bytes)
    for segment in segments:
        data, start = unread[segment.target] + segment.payload, 0
        while start + FRAME.size <= len(data):
            word, _, stream = FRAME.unpack_from(data, start)
            if (end := start + FRAME.size + (word >> 8)) > len(data):
                break
            if word & 255 == DATA:
                messages[call := (segment.target, stream)] += data[start + FRAME.size : end]
                if found := RESPONSE_END.findall(messages[call]):
                    answers[call] += [(int.from_bytes(token, "little"), segment.time) for token in found]
                    messages[call] = messages[call].rpartition(ONE_TOKEN_LONG)[2]
            start = end
        unread[segment.target] = data[start:]
    return answers


def _from_gateway(segments: Iterable[Segment]) -> Answers:
    answers: Answers = defaultdict(list)
    for segment in segments:
        for name, text in EVENT.findall(segment.payload):
            answers[name] += [(int(word), segment.time) for word in text.split()]
    return answers


def _holds(capture: bytes, grpc_port: int) -> Iterator[float]:
    """An answer is recognized on both sides by its tokens."""
    segments = list(_segments(capture))
    inward = _from_triton(segment for segment in segments if segment.source == grpc_port)
    arrivals = {tuple(token for token, _ in answer): answer for answer in inward.values()}
    for answer in _from_gateway(segment for segment in segments if segment.source != grpc_port).values():
        if arrived := arrivals.get(tuple(token for token, _ in answer)):
            yield from ((left - came) * 1000 for (_, came), (_, left) in zip(arrived, answer, strict=True))
