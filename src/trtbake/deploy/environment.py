"""`--env KEY=VALUE`: the user's variables, but none that would contradict the rest of the files."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches

from trtbake.deploy.names import CLUSTERS, Destination
from trtbake.errors import Refused
from trtbake.image.description import PORTS
from trtbake.recipe.variables import check_variable
from trtbake_server.parts import PLACE_VARIABLE
from trtbake_server.settings import KINDS, PREFIX

DRAIN = f"{PREFIX}DRAIN_SECONDS"
LOAD_TIMEOUT = f"{PREFIX}LOAD_TIMEOUT_SECONDS"
LONGEST_LOAD_SECONDS = 86400
# KServe adds a container or chooses its paths by the first three, and Knative refuses the others.
OF_KSERVE = ("PROTOCOL", "STORAGE_URI", "MULTI_MODEL_SERVER", "PORT", "K_SERVICE", "K_CONFIGURATION", "K_REVISION")


def parse_variables(texts: Sequence[str], target: Destination) -> dict[str, str]:
    """The last of two values counts, as with Docker. No message has a value, which may be a secret."""
    variables, taken = {}, _taken(target)
    for place, text in enumerate(texts, 1):
        name, has_value, value = text.partition("=")
        if not has_value:
            raise Refused(f"--env number {place} has no `=`", "Write KEY=VALUE. Nothing is taken from your own shell.")
        if name in taken:
            raise Refused(f"--env can't set {name}, as the rest of the deployment depends on it", taken[name])
        try:
            check_variable(name, value)
        except Refused as refusal:
            fix = _way_for_secrets(target) if "like a secret" in refusal.reason else refusal.fix
            raise Refused(f"--env number {place}: {refusal.reason}", fix) from None
        if name == LOAD_TIMEOUT and int(value.strip() or 0) > LONGEST_LOAD_SECONDS:
            raise Refused(f"--env: {name} is longer than a day", f"Set it to at most {LONGEST_LOAD_SECONDS}.")
        variables[name] = value
    return variables


def _taken(target: Destination) -> dict[str, str]:
    """The variables that the files decide, each with what to do instead."""
    if target in CLUSTERS:
        key, ports = "--api-key-secret SECRET", "The pod's ports are fixed. Map others to them in a Service."
    else:
        key, ports = "--api-key-file PATH", "The container's ports are fixed. Use --port-offset and --host."
    return {
        **dict.fromkeys((f"{PREFIX}HOST", *(f"{PREFIX}{port.upper()}_PORT" for port in PORTS)), ports),
        **dict.fromkeys((f"{PREFIX}API_KEY", f"{PREFIX}API_KEY_FILE"), f"Use {key}, which keeps the key secret."),
        DRAIN: "Use --drain-seconds, which also gives the stop enough time.",
        PLACE_VARIABLE: "Leave it out. A split engine gets a volume of the right size.",
        "NVIDIA_VISIBLE_DEVICES": "The platform sets it. CUDA_VISIBLE_DEVICES chooses among the GPUs that it gives.",
        **dict.fromkeys(OF_KSERVE if target == Destination.KSERVE else (), "KServe or Knative owns it. Leave it out."),
    }


def _way_for_secrets(target: Destination) -> str:
    if target in CLUSTERS:
        return "Run `kubectl create secret generic SECRET --from-env-file=FILE`, and add --env-secret SECRET."
    return "Put KEY=VALUE in a file on the serving host, and add --env-file PATH."


def misspelt(variables: Mapping[str, str]) -> Iterator[str]:
    """Only warnings, since the image may be of a later release."""
    known = [*KINDS, "api_key", "api_key_file", "join_dir"]
    for name in variables:
        if name.startswith(PREFIX) and name not in (f"{PREFIX}{setting.upper()}" for setting in known):
            close = get_close_matches(name.removeprefix(PREFIX).lower(), known, n=1)
            yield f"the server reads no {name}" + "".join(f". Did you mean {PREFIX}{one.upper()}?" for one in close)
