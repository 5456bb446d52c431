"""Runs beside the server under test, on the image's own Python. It is passed as text, and imports nothing of ours."""

import asyncio
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

LARGEST_TEXT = 64 << 20
# Where tools keep tokens, in each home folder.
TOKEN_FILES = (
    ".cache/huggingface/token",
    ".cache/huggingface/stored_tokens",
    ".huggingface/token",
    ".docker/config.json",
    ".aws/credentials",
    ".git-credentials",
    ".netrc",
    ".ngc/config",
    ".config/pip/pip.conf",
    ".ssh/id_*",
)


async def _pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    writer.close()


async def relay(path: str, port: int) -> None:
    """The only way into a server that has no network. It ends with its input, however trtbake ends."""

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        except OSError:
            return writer.close()
        await asyncio.gather(_pipe(reader, server_writer), _pipe(server_reader, writer))
        return None

    await asyncio.start_unix_server(serve, path, backlog=4096)
    await asyncio.to_thread(sys.stdin.read)


def tokenize(root: Path, request: dict[str, Any]) -> dict[str, Any]:
    sys.path.insert(0, str(root / "lib"))
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(root / "tokenizer" / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return {
        "tokens": [tokenizer.encode(text).ids for text in request.get("encode", ())],
        "texts": [tokenizer.decode(tokens, skip_special_tokens=True) for tokens in request.get("decode", ())],
    }


def texts(root: Path, request: dict[str, Any]) -> dict[str, str]:
    """The bundle's files apart from weights and the hash-pinned libraries, and the usual places of tokens."""
    files = [path for part in root.iterdir() if part.name not in ("lib", "parts") for path in (part, *part.rglob("*"))]
    for home in (Path("/root"), *Path("/home").glob("*")) if request["homes"] else ():
        with suppress(OSError):
            files += [path for pattern in TOKEN_FILES for path in home.glob(pattern)]
    found = {}
    for path in files:
        with suppress(OSError):
            if path.is_file() and path.stat().st_size <= LARGEST_TEXT:
                found[str(path)] = path.read_bytes().decode(errors="ignore")
    return found


if __name__ == "__main__":
    if sys.argv[1] == "relay":
        os.umask(0)
        asyncio.run(relay(sys.argv[2], int(sys.argv[3])))
    else:
        task = {"tokenize": tokenize, "texts": texts}[sys.argv[1]]
        json.dump(task(Path(sys.argv[2]), json.load(sys.stdin)), sys.stdout)
