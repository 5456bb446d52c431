"""The user's own prompts, shared out among the levels of a sweep."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from trtbake.compiler.program import rows
from trtbake.errors import Refused

COLUMN = "prompt"
FORMATS = (".txt", ".jsonl", ".json", ".csv")
FORMS = f"Give a .txt file with a prompt on each line, or a .jsonl, .json or .csv file with the column `{COLUMN}`."


def read(path: Path, most: int) -> list[str]:
    """The first different ones: the engine would answer one that comes again from its cache of prefixes."""
    if path.suffix.lower() not in FORMATS:
        raise Refused(f"{path} is no file of prompts", FORMS)
    found: dict[str, None] = {}
    try:
        for text in rows.texts(path, COLUMN, subject=str(path), column_fix="Give that name to one of its columns"):
            found[text] = None
            if len(found) == most:
                break
    except OSError as error:
        raise Refused(f"{path}: {error.strerror}", FORMS) from None
    if not found:
        raise Refused(f"{path} holds no prompt", FORMS)
    return list(found)


def shared_out(path: Path, requests: Mapping[int, int]) -> dict[int, list[str]]:
    """By concurrency, as `requests` is. Each client takes one more to warm up."""
    needed = sum(requests) + sum(requests.values())
    if len(texts := read(path, needed)) < needed:
        raise Refused(
            f"{path} has {len(texts)} different prompts, and this sweep takes {needed}, as none may come twice",
            "Add prompts, lower --requests, or give fewer levels with --concurrency.",
        )
    unused = iter(texts)
    return {clients: list(islice(unused, clients + count)) for clients, count in requests.items()}
