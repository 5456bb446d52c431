"""`doctor`."""

from typer import Context, Exit

from trtbake.cli import options


def doctor(context: Context, as_json: options.Json = False) -> None:
    """Check this host."""
    import json
    from dataclasses import asdict

    from trtbake import __version__
    from trtbake.bake.doctor import examine
    from trtbake.diagnostics.commit import origin

    findings = list(examine(context.obj))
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
