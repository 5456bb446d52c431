"""`run`."""

from typing import Annotated

from typer import Context, Exit, Option

from trtbake.bake.options import ExecutorName
from trtbake.cli import options
from trtbake.cli.remote import Ssh, far_arguments
from trtbake.errors import Refused


def run(
    context: Context,
    image: options.NameOrImage,
    prompt: Annotated[str | None, Option(metavar="TEXT", help="Print the answer to this, and stop.")] = None,
    max_tokens: Annotated[int | None, Option(min=1, help="The longest answer to --prompt.")] = None,
    adapter: Annotated[str | None, Option(metavar="NAME", help="The adapter that answers --prompt.")] = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where the ports are published.")] = "127.0.0.1",
    port_offset: Annotated[int, Option(min=0, max=56535, help="Add this to 8000, 8001, 8002 and 9000.")] = 0,
    force: Annotated[bool, Option("--force", help="Open the ports beyond this host without a key.")] = False,
    gpu: options.Gpu = None,
    executor: options.Executor = ExecutorName.DOCKER,
    ssh: Ssh = None,
    locked: options.Locked = False,
) -> None:
    """Build if needed, start the server, and wait until it is ready."""
    from dataclasses import replace

    from trtbake import progress
    from trtbake.serve.adapters import model_to_ask
    from trtbake.serve.ask import ask
    from trtbake.serve.endpoint import LOOPBACK, Endpoint
    from trtbake.serve.server import running
    from trtbake.serve.subject import SubjectFinder

    if adapter is not None and prompt is None:
        raise Refused("--adapter goes only with --prompt", "Drop it: every adapter is served, under its own name.")
    if ssh is not None and host not in (LOOPBACK, "localhost"):
        fix = "Drop --host. To serve others from that machine, use `deploy`."
        raise Refused(f"--ssh forwards the ports only to {LOOPBACK}", fix)
    # Refused now, and not after half an hour of compiling.
    published = Endpoint.for_clients(host, port_offset, force=force) if prompt is None else None
    if ssh is not None:
        from trtbake.ship.remote.errand import Errand

        errand = Errand(host=ssh, file=context.obj, gpu=gpu, published=published).about(image)
        raise Exit(errand.run(far_arguments(context, host=None, port_offset=None)))
    # A registry is not asked for an entry, since a new catalogue's is only a placeholder.
    with SubjectFinder(context.obj, gpu, executor, locked).find(image, ask_registry=False) as subject:
        endpoint, name = published or Endpoint(), subject.manifest.name
        model = model_to_ask(subject.manifest, adapter)
        with running(subject.launch(endpoint), quiet=prompt is not None) as server:
            with progress.step(f"Starting {name}"):
                server.wait_until_ready()
            if prompt is not None:
                print(ask(replace(server.client, model=model), prompt, max_tokens), flush=True)
                return
            print(endpoint.url("http"), f"{endpoint.url('openai')}/v1", sep="\n", flush=True)
            progress.say(f"{name} is ready{', and asks for the API key' * bool(endpoint.api_key)}. Ctrl-C stops it.")
            try:
                if server.process.wait():
                    raise server.ended()
            except KeyboardInterrupt:
                progress.say("Stopping")
