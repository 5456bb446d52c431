"""The comment at the top of every output: what made it, and the command that makes it again."""

import os
import shlex
from collections.abc import Sequence

from trtbake import __version__


def header(images: Sequence[str], arguments: Sequence[str]) -> str:
    """It says neither when nor how trtbake was started, so that the same inputs give everyone the same file."""
    lines = [
        f"Made by trtbake {__version__} from:",
        *(f"  {image}" for image in images),
        "This command makes it again:",
        f"  {' '.join(map(_on_one_line, ['trtbake', *arguments]))}",
    ]
    return "".join(f"# {line}\n" for line in lines)


def _on_one_line(word: str) -> str:
    """Quoted for the shell. A line break, of which YAML knows five, would end the comment."""
    if word.isprintable():
        return shlex.quote(word)
    return f"$'{''.join(map(_escaped, word))}'"


def _escaped(character: str) -> str:
    if character.isprintable() and character not in "'\\":
        return character
    # Octal, since shells disagree on where a hexadecimal escape ends.
    return "".join(f"\\{byte:03o}" for byte in os.fsencode(character))
