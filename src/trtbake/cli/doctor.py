"""`doctor`."""

from typer import Context, Exit

from trtbake.cli import options
from trtbake.cli.remote import Ssh


def doctor(context: Context, as_json: options.Json = False, ssh: Ssh = None) -> None:
    """Check this host, or another."""
    import json
    from dataclasses import asdict

    from trtbake import __version__
    from trtbake.bake.doctor import examine
    from trtbake.diagnostics.commit import origin

    if ssh is None:
        findings = list(examine(context.obj))
    else:
        from trtbake.ship.remote.examination import examine_through_ssh

        findings = examine_through_ssh(ssh, context.obj)
    if as_json:
        print(
            json.dumps(
                {"version": __version__, **origin(), "checks": [asdict(finding) for finding in findings]}, indent=2
            )
        )
    else:
        for finding in findings:
            print(f"{finding.status:<8}{finding.name:<11}{finding.detail}")
            if finding.fix:
                print(f"{'':<19}{finding.fix}")
    raise Exit(any(finding.status == "error" for finding in findings))
