"""What the engine is doing for all workers together, and whether it has stalled."""

from asyncio import sleep

from trtbake_server.gateway.calls import Call
from trtbake_server.gateway.engine import TritonModel
from trtbake_server.manifest import Manifest
from trtbake_server.shared_state import Figure, SharedState

TICK_SECONDS = 0.25
GPU_STALL_SECONDS, CPU_STALL_SECONDS = 120, 600
# The engine is silent while it reads a prompt, and without streaming also while it answers. Each of these counts of
# tokens adds the stall time once more.
PROMPT_TOKENS_PER_STALL, ANSWER_TOKENS_PER_STALL = 8000, 500


class Activity:
    def __init__(
        self, engine: TritonModel, state: SharedState, worker: int, manifest: Manifest, stall_seconds: int | None
    ) -> None:
        self._engine, self._state, self._worker, self._manifest = engine, state, worker, manifest
        usual = GPU_STALL_SECONDS if manifest.gpu else CPU_STALL_SECONDS
        self._stall_seconds = usual if stall_seconds is None else stall_seconds
        # For how long generations have waited since any worker's last response. It doesn't start anew with each
        # generation, or else clients that give up and ask again would hide a stall.
        self._silent_seconds = 0.0

    async def watch(self) -> None:
        responses = 0
        while True:
            self._report()
            before, responses = responses, sum(self._state.of_workers(Figure.RESPONSES))
            if responses != before:
                self._silent_seconds = 0
            elif self._patience_of_all:
                self._silent_seconds += TICK_SECONDS
            await sleep(TICK_SECONDS)

    def _report(self) -> None:
        calls = [call for call in self._engine.calls if not call.is_complete]
        figures = {
            Figure.RESPONSES: self._engine.responses,
            Figure.WAITING: sum(not (call.responses or call.is_abandoned) for call in calls),
            Figure.TOKENS: sum(len(call.asked.prompt) + call.responses for call in calls),
            Figure.PATIENCE_SECONDS: max((self._patience(call) for call in calls if not call.is_paused), default=0),
        }
        for figure, value in figures.items():
            self._state.of_workers(figure)[self._worker] = value

    def _patience(self, call: Call) -> int:
        prompt = 0 if call.responses else len(call.asked.prompt)
        answer = 0 if self._manifest.streaming else call.asked.max_tokens
        return round(self._stall_seconds * (1 + prompt / PROMPT_TOKENS_PER_STALL + answer / ANSWER_TOKENS_PER_STALL))

    @property
    def _patience_of_all(self) -> int:
        return max(self._state.of_workers(Figure.PATIENCE_SECONDS))

    async def stalled_seconds(self) -> float | None:
        if not 0 < (patience := self._patience_of_all) < self._silent_seconds:
            return None
        # The engine may be busy with requests from Triton's own ports.
        self._silent_seconds = min(self._silent_seconds, await self._engine.seconds_since_last_request())
        return self._silent_seconds if self._silent_seconds > patience else None

    @property
    def waiting(self) -> int:
        """Without streaming nothing tells when a generation starts, so those beyond a full batch count."""
        unanswered = sum(self._state.of_workers(Figure.WAITING))
        return unanswered if self._manifest.streaming else max(unanswered - self._manifest.max_batch_size, 0)

    @property
    def share_of_full_batch(self) -> float:
        """The tokens of all generations, against those of a full batch at full length."""
        room = self._manifest.max_batch_size * self._manifest.max_seq_len
        return min(sum(self._state.of_workers(Figure.TOKENS)) / room, 1)
