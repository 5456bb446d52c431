"""What a build Job runs in the base image: unpack trtbake, fetch its libraries, and pass on the arguments.

Standard library only. The last line that trtbake prints becomes the container's termination message.
"""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

GIVEN = Path(__file__).absolute().parent
TERMINATION_LOG = Path("/dev/termination-log")
# It sets up CUDA's forward compatibility, and a pod's `command` replaces it.
BASE_ENTRYPOINT = Path("/opt/nvidia/nvidia_entrypoint.sh")


def unpack(tools: Path) -> None:
    with tarfile.open(GIVEN / "trtbake.tar.xz") as archive:
        for member in archive:
            if content := archive.extractfile(member):
                (tools / "src" / member.name).parent.mkdir(parents=True, exist_ok=True)
                (tools / "src" / member.name).write_bytes(content.read())


def run_trtbake(libraries: Path, arguments: list[str]) -> int:
    from trtbake.ship.carrying import install_libraries, python_running

    if not install_libraries(libraries):
        sys.exit(
            "error: pip could not install trtbake's libraries in the Job\n"
            "  Put PIP_INDEX_URL or HTTPS_PROXY in a secret, and name it with --env-secret."
        )
    chain = [str(BASE_ENTRYPOINT)] if BASE_ENTRYPOINT.exists() else []
    command = [*chain, *python_running("from trtbake.cli import main; main()", libraries), *arguments]
    os.environ["TRTBAKE_PRINT_REPORT"] = "1"
    last = ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            last = line.strip() or last
    if not process.returncode and os.access(TERMINATION_LOG, os.W_OK):
        TERMINATION_LOG.write_text(last)
    return process.returncode


def main() -> int:
    work = Path.cwd()
    unpack(work / "tools")
    sys.path.insert(0, str(work / "tools" / "src"))
    for name in ("models.yaml", "models.lock"):
        shutil.copyfile(GIVEN / name, work / name)
    return run_trtbake(work / "tools" / "lib", sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
