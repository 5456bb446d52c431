"""Make the far side ready to run trtbake. Standard library only, until the libraries are there."""

import importlib.util
import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

from trtbake import assets
from trtbake.diagnostics.commit import STAMP
from trtbake.errors import Refused, TrtbakeError
from trtbake.failures import explained
from trtbake.files import alone_in, cache_root, fingerprint, fresh_folder, hold, json_text, unheld, write_atomically
from trtbake.progress import say
from trtbake.ship.carrying import install_libraries
from trtbake.ship.remote.wire import GREETING, Closed, Request, Wire

KEPT_DAYS = 14


def kept(kind: str, key: str) -> Path:
    """A folder that stays while this process runs, and for `KEPT_DAYS` after its last use."""
    hold(folder := cache_root() / "remote" / kind / key)
    folder.mkdir(parents=True, exist_ok=True)
    os.utime(folder)
    return folder


def _sweep() -> None:
    for folder in (cache_root() / "remote").glob("*/*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > KEPT_DAYS * 86400:
                with unheld(folder):
                    shutil.rmtree(folder)


def libraries() -> Path:
    wanted = [(assets.PACKAGE / "requirements.txt").read_text(), sys.version, sys.base_prefix]
    return kept("libraries", fingerprint(wanted)[:16]) / "lib"


def _install(folder: Path, host: str) -> None:
    with alone_in(folder.parent):
        if folder.exists():
            return
        if not importlib.util.find_spec("pip"):
            raise Refused(f"{sys.executable} on {host} has no pip", "On Debian and Ubuntu, install python3-pip there.")
        say(f"Installing trtbake's libraries on {host} ...")
        if not install_libraries(draft := fresh_folder(folder.with_name("draft"))):
            raise TrtbakeError(
                f"pip could not install trtbake's libraries on {host}",
                "Check that machine's network, or name a mirror in its pip.conf.",
            )
        draft.rename(folder)


def arrive() -> None:
    wire = Wire(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"))
    # What a library or a tool prints must not be taken for a message.
    os.dup2(2, 1)
    with suppress(Closed):
        wire.write(b"\n" + GREETING)
        request = Request(**wire.receive())
        try:
            kept("code", assets.PACKAGE.parents[1].name)
            write_atomically(assets.PACKAGE / STAMP, json_text(request.origin))
            _install(folder := libraries(), request.host)
            sys.path.insert(1, str(folder))
            from trtbake.ship.remote.far_side import carry_out

            carry_out(request, wire)
            _sweep()
        except Closed:
            raise
        except Exception as error:
            failure = explained(error)
            reason = failure.reason if request.host in failure.reason else f"on {request.host}, {failure.reason}"
            wire.send(failure=reason, fix=failure.fix, refused=isinstance(failure, Refused))
    # An ordinary exit would wait for the thread that reads standard input.
    os._exit(0)
