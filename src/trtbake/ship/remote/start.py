"""The first code on the far side. It arrives on standard input, and so does the copy of trtbake that it unpacks.

Standard library only.
"""

import hashlib
import io
import os
import sys
import tarfile
import tempfile
from pathlib import Path


def unpack(archive: bytes, folder: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(archive)) as members:
        for member in members:
            if content := members.extractfile(member):
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / member.name).write_bytes(content.read())


def main() -> None:
    archive = sys.stdin.buffer.read(size := int(sys.stdin.buffer.readline()))
    if len(archive) < size:
        sys.exit(1)
    # As `files.cache_root` has it, which can't be imported yet.
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "trtbake")
    root = Path(os.environ.get("TRTBAKE_CACHE") or usual).expanduser().resolve() / "remote"
    code = root / "code" / hashlib.sha256(archive).hexdigest()[:16]
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        code.mkdir(parents=True, exist_ok=True)
        if not (code / "src").exists():
            unpack(archive, draft := Path(tempfile.mkdtemp(dir=code)))
            draft.rename(code / "src")
    except OSError as error:
        # Another command may have been quicker.
        if not (code / "src").exists():
            sys.exit(f"error: {error}\n  On that machine, set TRTBAKE_CACHE to a writable folder with free space.")
    sys.path.insert(0, str(code / "src"))
    from trtbake.ship.remote.arrival import arrive

    arrive()


if __name__ == "__main__":
    main()
