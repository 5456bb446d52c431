"""`build`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from trtbake.bake.options import BuildExecutorName, ExecutorName
from trtbake.cli import cluster, options
from trtbake.cli.images import Parallel
from trtbake.cli.remote import Ssh, far_arguments
from trtbake.errors import Refused
from trtbake.oci.options import USUAL_PARALLEL, Assembler, Compression

# A push asks each of these about every new layer, so with all of them `--all` would take the square of their number.
SIBLINGS = 16


def build(
    context: Context,
    names: Annotated[list[str] | None, Argument(metavar="NAME...", help="Entries of the catalogue.")] = None,
    everything: Annotated[bool, Option("--all", help="Build every entry, and go on past one that fails.")] = False,
    gpu: options.Gpu = None,
    executor: Annotated[BuildExecutorName, Option(help="Where the engine is compiled.")] = BuildExecutorName.DOCKER,
    ssh: Ssh = None,
    locked: options.Locked = False,
    push: Annotated[bool, Option("--push", help="Verify, and send to the catalogue's registry.")] = False,
    oci: Annotated[Path | None, Option(metavar="DIR", help="Verify, and write to this OCI folder.")] = None,
    verify: Annotated[bool, Option(help="Verify before --push and --oci. The image's record says which.")] = True,
    no_warm_up: Annotated[
        bool, Option("--no-warm-up", help="Bake no kernels for `pytorch`, and so need no GPU.")
    ] = False,
    tags: Annotated[list[str] | None, Option("--tag", metavar="TAG", help="A further tag. May be repeated.")] = None,
    moving_tags: Annotated[bool, Option(help="Move the tags GPU and `latest` to the new image.")] = True,
    engine_from: Annotated[
        list[str] | None, Option(metavar="IMAGE", help="Take the engine from this image. May be repeated.")
    ] = None,
    no_reuse: Annotated[bool, Option("--no-reuse", help="Take no engine from the entry's pushed images.")] = False,
    sign: Annotated[bool, Option("--sign", help="Sign with cosign, through Sigstore's public services.")] = False,
    sign_key: Annotated[str | None, Option(metavar="KEY", help="Sign with this cosign key, offline.")] = None,
    compression: Annotated[Compression, Option(help="Of the layers that --push and --oci add.")] = Compression.NONE,
    parallel: Parallel = USUAL_PARALLEL,
    assembler: Annotated[
        Assembler | None, Option(help="What makes a local image. Default: docker where buildx is installed.")
    ] = None,
    missing: Annotated[
        bool, Option("--missing", help="Only list, as JSON, the images that the registry lacks.")
    ] = False,
    print_jobs: cluster.PrintJobs = False,
    kube_context: cluster.KubeContext = None,
    namespace: cluster.Namespace = None,
    registry_secret: cluster.RegistrySecret = None,
    env_secret: cluster.EnvSecret = None,
    volume: cluster.Volume = None,
    node_label: cluster.NodeLabels = None,
    any_node: cluster.AnyNode = False,
    patch: cluster.Patch = None,
) -> None:
    """Compile and assemble images, and print their references."""
    from trtbake.oci.reference import TAG
    from trtbake.recipe import catalogue
    from trtbake.recipe.project import batched, resolvers
    from trtbake.ship.build_command import BuildCommand
    from trtbake.ship.cluster.choices import ClusterChoices
    from trtbake.ship.shipment import ShippingOptions
    from trtbake.ship.signing import Signer

    ships, signs = push or oci is not None, sign or sign_key is not None
    in_cluster = executor == BuildExecutorName.KUBERNETES
    choices = ClusterChoices(
        print_jobs=print_jobs,
        kube_context=kube_context,
        namespace=namespace,
        registry_secret=registry_secret,
        env_secret=env_secret,
        volume=volume,
        node_label=tuple(node_label or ()),
        any_node=any_node,
        patch=patch,
    )
    ships |= in_cluster
    for is_wrong, reason, fix in (
        (choices != ClusterChoices() and not in_cluster, "an option is for a cluster", "Add --executor kubernetes."),
        (in_cluster and (oci or signs), "a Job can only push", "Drop --oci and --sign. Sign the digest afterwards."),
        (ssh is not None and in_cluster, "--ssh and a cluster exclude each other", "Drop --ssh or --executor."),
        (
            ssh is not None and oci,
            "--oci would write its folder on the other machine",
            "Use --push. Then `mirror IMAGE oci:DIR` writes the folder here.",
        ),
        (
            ssh is not None and sign and not sign_key,
            "--sign needs your identity, which --ssh does not carry",
            "Use --sign-key, or run `cosign sign` here on the digest that is printed.",
        ),
        (not names and not everything, "no model is named", "Give a NAME, or --all."),
        (names and everything, "--all and a NAME exclude each other", "Give one of them."),
        (signs and not push, "cosign signs only in a registry", "Add --push. With --oci too, the folder gets a copy."),
        (compression != Compression.NONE and not ships, "a local image is not compressed", "Add --push or --oci."),
        (assembler == Assembler.DOCKER and ships, "Docker's builder makes only local images", "Drop --assembler."),
        (
            engine_from and executor == BuildExecutorName.BUILDKIT,
            "BuildKit can't take an engine in",
            "Drop --executor.",
        ),
        (":" in str(oci), f"the folder `{oci}` has a colon in its name", "Give only the folder. Add tags with --tag."),
    ):
        if is_wrong:
            raise Refused(reason, fix)
    for tag in tags or ():
        if not re.fullmatch(TAG, tag):
            raise Refused(f"`{tag}` is not a tag", "Give only the part after the colon, such as v1.2.")
    if ssh is not None:
        from trtbake.ship.remote.errand import Errand
        from trtbake.ship.remote.secrets import SIGNING_KEY, signing_key

        errand = Errand(
            host=ssh,
            file=context.obj,
            names=names or (),
            gpu=gpu,
            images=engine_from or (),
            needs_docker=executor == BuildExecutorName.DOCKER and not missing,
            signing_key=signing_key(sign_key),
        )
        raise Exit(errand.run(far_arguments(context, sign_key=SIGNING_KEY if errand.signing_key else sign_key)))
    shipping = ShippingOptions(
        push=push,
        folder=oci,
        tags=tags or (),
        moving_tags=moving_tags,
        verify=verify,
        compression=compression,
        parallel=parallel,
        signer=Signer.find(sign_key) if signs else None,
        siblings=[recipe.repository for recipe in catalogue.load(context.obj).select(())[:SIBLINGS]] if push else (),
    )
    chosen = resolvers(context.obj, names, gpu, write=True, locked=locked)
    for resolver in chosen if no_warm_up else ():
        resolver.recipe = resolver.recipe.changed({"warm_up": False})
    # A Job's image has the tag that the default executor would give it.
    here = ExecutorName.DOCKER if in_cluster else ExecutorName(executor)
    command = BuildCommand(
        resolvers=chosen,
        gpu=gpu,
        executor=here,
        shipping=shipping,
        assembler=assembler,
        engine_from=engine_from or (),
        reuse_pushed=not no_reuse,
    )
    if push or missing or in_cluster:
        command.require_registry()
    if everything:
        context.with_resource(batched(chosen))
    if missing:
        command.print_missing(past_auto=everything)
    elif in_cluster:
        command.build_in_cluster(choices, past_refusals=everything)
    elif everything:
        raise Exit(command.build_all())
    else:
        command.build_named()
