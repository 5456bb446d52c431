"""What the doubles of the command-line tools share: the release's flags, and faults on request."""

import os
import signal
import sys
import time
from pathlib import Path

from tensorrt_llm import flags


def parse_arguments(tool):
    return flags.parser(tool, Path(__file__).with_name("contract").read_text()).parse_args()


def inject_fault(faults, step):
    """A model's config.json may hold `standin_faults`, by step. Each strikes only once in a work folder."""
    struck = Path(f"{step}.struck")
    if not (fault := (faults or {}).get(step)) or struck.exists():
        return
    struck.write_text(str(os.getpid()))
    print(f"stand-in fault: {fault}", flush=True)
    if fault == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "hang":
        time.sleep(60)
    sys.exit({"disk": "OSError: [Errno 28] No space left on device", "silent": 0}.get(fault, fault))
