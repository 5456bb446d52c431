"""`python3 -I /tools/src/trtbake/stages fetch|compile ...`"""

import os
import sys
from pathlib import Path

tools = Path(__file__).absolute().parents[3]
# Not PYTHONPATH: NVIDIA's tools must go on seeing only the base's own packages.
sys.path[:1] = [str(tools / "src"), str(tools / "lib")]

# The libraries read these when they are imported.
secrets = Path("/run/secrets")
os.environ.update(TRTBAKE_CACHE="/build/cache", HF_HOME="/build/hub", HF_TOKEN_PATH=str(secrets / "hf_token"))
os.environ.update(PIP_CONFIG_FILE=str(secrets / "pip_conf"), PIP_CONSTRAINT="", PIP_NO_CACHE_DIR="1")
os.environ.update(TRTBAKE_PRINT_REPORT="1")
if (authorities := secrets / "ca_bundle").is_file() and authorities.stat().st_size:
    os.environ.update(dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT"), str(authorities)))

from trtbake.bake.stages import main  # noqa: E402
from trtbake.failures import run_reporting_failures  # noqa: E402

run_reporting_failures(main)
