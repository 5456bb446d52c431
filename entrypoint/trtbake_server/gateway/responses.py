"""Read the tokens out of the `tensorrt_llm` model's responses."""

import struct
from collections.abc import Sequence

from google.protobuf.message import DecodeError
from tritonclient.grpc import service_pb2

from trtbake_server.gateway.rpc import with_length

TOKEN = struct.Struct("<i")
# An engine has only a few layouts. The limit is for one whose responses never repeat.
MOST_LAYOUTS = 16

# Tokens, whether the answer is complete, and the error that ended it, if any.
Reading = tuple[list[int], bool, str]


class ResponseReader:
    """Nearly every response is one token among the same other bytes. Once protobuf has read one, those are known."""

    def __init__(self) -> None:
        # The bytes before and after the token.
        self._layouts: list[tuple[bytes, bytes]] = []
        # The same for a message with its length in front, and how to cut that into the three.
        self._prefixed: list[tuple[bytes, bytes, struct.Struct]] = []

    def lone_token(self, unread: bytes) -> int | None:
        """The token, if a call's unread bytes are exactly one response of a known layout."""
        for before, after, shape in self._prefixed:
            if len(unread) == shape.size:
                start, token, end = shape.unpack(unread)
                if start == before and end == after:
                    return int(token)
        return None

    def read(self, messages: Sequence[bytes]) -> Reading:
        tokens: list[int] = []
        for message in messages:
            for before, after in self._layouts:
                if message.startswith(before) and message[len(before) + 4 :] == after:
                    tokens += TOKEN.unpack_from(message, len(before))
                    break
            else:
                new, final, failure = parse(message)
                tokens += new
                if final or failure:
                    return tokens, final, failure
                if len(new) == 1 and len(self._layouts) < MOST_LAYOUTS:
                    self._learn(message, new[0])
        return tokens, False, ""

    def _learn(self, message: bytes, token: int) -> None:
        """The same four bytes may stand elsewhere too, so the place counts only if a change there changes the token."""
        before, _, after = message.rpartition(TOKEN.pack(token))
        try:
            if parse(before + TOKEN.pack(~token) + after) == ([~token], False, ""):
                self._layouts.append((before, after))
                start = with_length(message)[: -len(after) - TOKEN.size]
                self._prefixed.append((start, after, struct.Struct(f"<{len(start)}si{len(after)}s")))
        except (DecodeError, struct.error, IndexError):
            pass


def parse(message: bytes) -> Reading:
    reply = service_pb2.ModelStreamInferResponse.FromString(message)
    if reply.error_message:
        return [], False, reply.error_message
    response, tokens = reply.infer_response, []
    if contents := response.raw_output_contents:
        ids_at = 0 if response.outputs[0].name == "output_ids" else 1
        # A response may be padded, so only its stated length counts.
        length = int.from_bytes(contents[1 - ids_at][:4], "little")
        tokens = list(struct.unpack_from(f"<{length}i", contents[ids_at]))
    return tokens, response.parameters["triton_final_response"].bool_param, ""
