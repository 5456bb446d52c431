"""How many gateway workers suit this container."""

import math
import os
from contextlib import suppress

from trtbake_server import parts
from trtbake_server.manifest import Manifest

# An H100 makes up to 28,000 tokens a second. That is up to five cores of a worker's time, and a worker can use one.
GPU_WORKERS = 6
# A worker with a large tokenizer holds about a third of this. The rest is left for Triton.
BYTES_PER_WORKER = 1 << 30
# In the second and the first version of cgroups: the files that together hold a quota and its period.
CPU_LIMIT_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    for names in CPU_LIMIT_FILES:
        # Without a limit, the quota is `max` or -1.
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (parts.CGROUP / name).read_text().split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores


def default_workers(manifest: Manifest) -> int:
    """A CPU image makes few tokens, and its engine needs the cores."""
    wanted = GPU_WORKERS if manifest.gpu else 1
    return max(min(wanted, usable_cores(), parts.free_memory() // BYTES_PER_WORKER), 1)
