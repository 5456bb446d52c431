"""Xet, the Hub's default transport. Its storage is on other hosts, which a firewall may not allow."""

import errno
import os
import threading
import traceback
from collections.abc import Callable
from typing import TypeVar

from huggingface_hub import constants

from trtbake.diagnostics.secrets import redactor
from trtbake.errors import TrtbakeError, disk_full
from trtbake.progress import say, warn

Result = TypeVar("Result")
# Within each, hf_xet has repeated its own requests already.
ATTEMPTS = 2
_switching = threading.Lock()


def falling_back_to_http(name: str, download: Callable[[], Result]) -> Result:
    """Once Xet has failed for one file, the rest of this run does without it."""
    for attempt in range(1, ATTEMPTS + 1):
        try:
            return download()
        except Exception as error:
            # hf_xet raises Python's plain exceptions, so only where one came from tells it from any other.
            if not any(frame.name == "xet_get" for frame in traceback.extract_tb(error.__traceback__)):
                raise
            if os.strerror(errno.ENOSPC) in str(error):
                raise disk_full(constants.HF_HUB_CACHE) from error
            # It may quote a signed URL.
            reason = redactor()(str(error)).strip().partition("\n")[0] or type(error).__name__
        with _switching:
            if attempt < ATTEMPTS:
                say(f"Can't get {name} by Xet: {reason}. Trying again.")
            elif not constants.HF_HUB_DISABLE_XET:
                constants.HF_HUB_DISABLE_XET = True
                warn("Xet failed again, so plain HTTP is used from here on. HF_HUB_DISABLE_XET=1 starts with that")
    try:
        return download()
    except ValueError as error:
        if "too large" not in str(error):
            raise
        raise TrtbakeError(
            f"{name} is too large for plain HTTP, and Xet failed: {reason}",
            "Let this machine reach the Hub's storage hosts, or download the model elsewhere and name its folder.",
        ) from error
