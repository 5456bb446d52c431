"""`--ssh`, which several commands share."""

from enum import Enum
from typing import Annotated

from typer import Context, Option

Ssh = Annotated[str | None, Option("--ssh", metavar="USER@HOST", help="Do it on that machine, through your own ssh.")]


def far_arguments(context: Context, **changes: object) -> list[str]:
    """The command as it was parsed, so that every option travels. A change to None leaves one out."""
    values = {**context.params, "ssh": None, **changes}
    options, arguments = [], []
    for parameter in context.command.params:
        if (value := values.get(parameter.name or "")) is None or value == parameter.default:
            continue
        listed = value if isinstance(value, list | tuple) else [value]
        words = [str(one.value if isinstance(one, Enum) else one) for one in listed]
        if parameter.param_type_name == "argument":
            arguments += words
        elif isinstance(value, bool):
            options.append((parameter.opts if value else parameter.secondary_opts)[0])
        else:
            options += [f"{parameter.opts[0]}={word}" for word in words]
    return [context.info_name or "", *options, "--", *arguments]
