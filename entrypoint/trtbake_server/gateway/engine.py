"""Ask Triton's `tensorrt_llm` model for tokens."""

import asyncio
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

from tritonclient.grpc import service_pb2

from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.responses import ResponseReader
from trtbake_server.gateway.rpc import Channel

MODEL = "tensorrt_llm"
SERVICE = "/inference.GRPCInferenceService"
# TensorRT-LLM 0.20 renamed these two.
EARLIER_NAMES = {"seed": "random_seed", "min_tokens": "min_length"}
STRUCT_CODES = {"BOOL": "?", "INT32": "i", "UINT32": "I", "INT64": "q", "UINT64": "Q", "FP32": "f"}
POLL_SECONDS = 0.1
REMEMBERED_INPUTS = 256
COMMON_FIELDS: bytes = service_pb2.ModelInferRequest(
    model_name=MODEL,
    # The backend fails a request that doesn't ask for both.
    outputs=[{"name": "output_ids"}, {"name": "sequence_length"}],
    parameters={"triton_enable_empty_final_response": {"bool_param": True}},
).SerializeToString()

Setting = bool | int | float | str


@dataclass(frozen=True)
class Generation:
    prompt: Sequence[int]
    max_tokens: int
    # Besides `end_id`, which is among the settings.
    stop_tokens: Sequence[int]
    # Values of one element, by tensor name.
    settings: Mapping[str, Setting]


class Receiver(Protocol):
    def take_plain(self, token: int) -> bool:
        """A short cut for a lone token. False says that nothing was done, and the token comes again in `take`."""

    def take(self, tokens: list[int]) -> bool:
        """Take new tokens, as many as have arrived. After a False, no more come until `catch_up` has returned."""

    async def catch_up(self) -> bool:
        """Do what `take` could not without waiting, and say whether the generation should go on."""


class Collector:
    """Keeps a whole answer."""

    def __init__(self) -> None:
        self.tokens: list[int] = []

    def take_plain(self, token: int) -> bool:
        return False

    def take(self, tokens: list[int]) -> bool:
        self.tokens += tokens
        return True

    async def catch_up(self) -> bool:
        return True


def engine_failure(reason: str) -> ApiError:
    return ApiError(f"The engine failed: {reason}", code="engine_error", status=500)


class _Answer:
    """Reads one call for a receiver."""

    def __init__(self, responses: ResponseReader, receiver: Receiver) -> None:
        self._responses, self._receiver = responses, receiver
        self.final, self.failure = False, ""

    def skim(self, unread: bytes) -> bool:
        return (token := self._responses.lone_token(unread)) is not None and self._receiver.take_plain(token)

    def read(self, messages: list[bytes]) -> bool:
        tokens, self.final, self.failure = self._responses.read(messages)
        return (not tokens or self._receiver.take(tokens)) and not self.final and not self.failure


class TritonModel:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._datatypes: dict[str, str] = {}
        self._responses = ResponseReader()
        self._usual_input = lru_cache(REMEMBERED_INPUTS)(self._input)

    async def wait_until_loaded(self) -> None:
        question = service_pb2.ModelMetadataRequest(name=MODEL).SerializeToString()
        while not (await self._is_ready() and (reply := await self._channel.ask(f"{SERVICE}/ModelMetadata", question))):
            await asyncio.sleep(POLL_SECONDS)
        inputs = service_pb2.ModelMetadataResponse.FromString(reply).inputs
        self._datatypes = {tensor.name: tensor.datatype for tensor in inputs}

    async def _is_ready(self) -> bool:
        reply = await self._channel.ask(f"{SERVICE}/ServerReady", b"")
        return bool(reply and service_pb2.ServerReadyResponse.FromString(reply).ready)

    def accepts(self, tensor: str) -> bool:
        return self._served_name(tensor) in self._datatypes

    def _served_name(self, tensor: str) -> str:
        return tensor if tensor in self._datatypes else EARLIER_NAMES.get(tensor, tensor)

    def _input(self, tensor: str, shape: Sequence[int], values: Sequence[Any]) -> bytes:
        request, name = service_pb2.ModelInferRequest(), self._served_name(tensor)
        request.inputs.add(name=name, datatype=(datatype := self._datatypes[name]), shape=shape)
        if datatype == "BYTES":
            request.raw_input_contents.append(struct.pack("<I", len(text := values[0].encode())) + text)
        else:
            request.raw_input_contents.append(struct.pack(f"<{len(values)}{STRUCT_CODES[datatype]}", *values))
        return bytes(request.SerializeToString())

    def _request(self, asked: Generation) -> bytes:
        """Protobuf reads joined messages as one, so the inputs that most requests share are serialized once."""
        pieces = [COMMON_FIELDS, self._input("input_ids", (1, len(asked.prompt)), asked.prompt)]
        lengths = {"input_lengths": len(asked.prompt), "request_output_len": asked.max_tokens}
        for tensor, value in {**lengths, **asked.settings}.items():
            pieces.append((self._input if isinstance(value, str) else self._usual_input)(tensor, (1, 1), (value,)))
        if count := len(asked.stop_tokens):
            # The ids, and then where each word ends.
            words = (*asked.stop_tokens, *range(1, count + 1))
            pieces.append(self._usual_input("stop_words_list", (1, 2, count), words))
        return b"".join(pieces)

    async def generate(self, asked: Generation, receiver: Receiver) -> None:
        """Cancelling this cancels the generation."""
        try:
            call = await self._channel.call(f"{SERVICE}/ModelStreamInfer", self._request(asked))
        except OSError as error:
            raise engine_failure(f"Triton can't be reached ({error}). See the server's log.") from error
        answer = _Answer(self._responses, receiver)
        try:
            while not answer.final:
                if not await call.feed(answer):
                    answer.failure = "Triton ended the stream before the answer's end. See the server's log."
                if not await receiver.catch_up():
                    return
                if answer.failure:
                    raise engine_failure(answer.failure)
        finally:
            if not answer.final:
                call.cancel()

    def close(self) -> None:
        self._channel.close()
