"""The name under which a command asks a server."""

from trtbake.errors import Refused
from trtbake_server.manifest import Manifest


def model_to_ask(manifest: Manifest, adapter: str | None) -> str:
    """The base's, unless `--adapter` gives one."""
    if adapter is None:
        return manifest.served_names[0]
    if adapter not in (names := [record.name for record in manifest.adapters]):
        fix = f"Name one of: {', '.join(names)}." if names else "Drop --adapter, or give the entry `adapters`."
        raise Refused(f"{manifest.name} has no adapter `{adapter}`", fix)
    return adapter
