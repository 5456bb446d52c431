"""The life of one gateway process."""

import asyncio
import gc
import json
import logging
import signal
import socket
import sys
from pathlib import Path

import uvloop

from trtbake_server import log, manifest
from trtbake_server.chat_templates import read_json
from trtbake_server.gateway.application import Gateway
from trtbake_server.gateway.engine import TritonModel
from trtbake_server.gateway.preparing import RequestPreparer
from trtbake_server.gateway.speculation import Speculation
from trtbake_server.gateway.vocabulary import Vocabulary
from trtbake_server.settings import Settings
from trtbake_server.shared_state import SharedState
from trtbake_server.workers import Assignment

# How long a thread that reads a large request may keep the event loop from its tokens.
SWITCH_SECONDS = 0.001
# Requests leave next to no cycles. At Python's own threshold, each rise in load makes the collector stop all tokens
# for several milliseconds, only to find nothing.
NEW_OBJECTS_PER_COLLECTION = 50_000


def main(root: Path) -> None:
    data = json.loads(sys.stdin.readline())
    assignment = Assignment(**{**data, "settings": Settings(**data["settings"])})
    log.configure(assignment.settings.log_level, assignment.settings.log_format)
    sys.setswitchinterval(SWITCH_SECONDS)
    uvloop.run(_serve(root, assignment))


async def _serve(root: Path, assignment: Assignment) -> None:
    settings, record, token = assignment.settings, manifest.load(root), assignment.triton_token
    state, vocabulary = SharedState(Path(assignment.state)), Vocabulary(root / "tokenizer")
    if vocabulary.template.defect and assignment.index == 0:
        logging.getLogger(__name__).info("%s Only /v1/completions will answer.", vocabulary.template.defect)
    if (notice := Speculation(record.speculation).notice) and assignment.index == 0:
        logging.getLogger(__name__).info("%s", notice)
    engine = TritonModel(settings.own_address, settings.grpc_port, token)
    preparer = RequestPreparer(record, vocabulary, engine, settings)
    gateway = Gateway(settings, preparer, state, assignment.index, token)

    async def report_loaded() -> None:
        await engine.wait_until_loaded(vocabulary.size, read_json(root / "engine" / "config.json"))
        state.mark_loaded(assignment.index)

    stopped = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    async with gateway.listening(socket.socket(fileno=assignment.listener)), asyncio.TaskGroup() as group:
        # What exists by now stays for good. Left to the collector, it would make for pauses of many tokens.
        gc.collect()
        gc.freeze()
        gc.set_threshold(NEW_OBJECTS_PER_COLLECTION)
        loading = group.create_task(report_loaded())
        await stopped.wait()
        loading.cancel()
