"""`doctor --ssh`."""

import json
from pathlib import Path

from trtbake.bake.doctor import Finding, catalogue_finding, hub_finding
from trtbake.errors import TrtbakeError
from trtbake.ship.remote.connection import find_ssh
from trtbake.ship.remote.errand import Errand


def examine_through_ssh(host: str, file: Path) -> list[Finding]:
    """The catalogue and the Hub's token are this machine's, as they would be in a build."""
    find_ssh(host)
    printed: list[str] = []
    try:
        status = Errand(host=host, file=file).run(["doctor", "--json"], printed.append)
    except TrtbakeError as error:
        return [catalogue_finding(file), Finding("error", "ssh", error.reason, error.fix)]
    if not printed:
        raise SystemExit(status)
    here = {finding.name: finding for finding in (catalogue_finding(file), hub_finding())}
    there = [here.get(fields["name"]) or Finding(**fields) for fields in json.loads("".join(printed))["checks"]]
    return [Finding("ok", "ssh", f"{host} answers, and has Python 3.11 or later"), *there]
