"""Carry out one `build` command."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from trtbake.bake.assembly import local_image
from trtbake.bake.build import Build
from trtbake.bake.compilation import Compilation
from trtbake.bake.names import NamedImage, name_image
from trtbake.bake.options import ExecutorName
from trtbake.errors import Refused, TrtbakeError
from trtbake.failures import announced, offer_report
from trtbake.image.lookup import optional_docker
from trtbake.oci.docker import Docker, NoDocker
from trtbake.oci.options import Assembler
from trtbake.plan.notes import note_plan
from trtbake.plan.plan import Plan
from trtbake.plan.resolve import accepted_plans
from trtbake.progress import say, warn
from trtbake.recipe import gpu_choice
from trtbake.recipe.pinning import PinResolver
from trtbake.ship import fleet
from trtbake.ship.cluster.choices import ClusterChoices
from trtbake.ship.shipment import Shipment, ShippingOptions


@dataclass(frozen=True, kw_only=True)
class BuildCommand:
    resolvers: Sequence[PinResolver]
    gpu: str | None
    executor: ExecutorName
    shipping: ShippingOptions
    assembler: Assembler | None = None
    engine_from: Sequence[str] = ()
    reuse_pushed: bool = True

    @cached_property
    def docker(self) -> Docker | None:
        try:
            return Docker.connect(local=self.executor != ExecutorName.BUILDKIT)
        except NoDocker as error:
            if self.executor != ExecutorName.LOCAL:
                raise
            if not self.ships:
                say(f"No image can be assembled, as {error.reason}.")
            return None

    @property
    def ships(self) -> bool:
        return self.shipping.push or self.shipping.folder is not None

    def require_registry(self) -> None:
        for resolver in self.resolvers:
            resolver.recipe.require_registry()

    def build_named(self) -> None:
        """Every refusal of a plan comes before the first build."""
        plans = [(plan, resolver) for resolver in self.resolvers for plan in accepted_plans(resolver, self.gpu)]
        if self.shipping.tags and len(plans) > len(self.resolvers):
            raise several_gpus()
        for plan, resolver in plans:
            self._build(plan, resolver)

    def build_all(self) -> int:
        lists_several = any(len(resolver.recipe.settings.gpu) > 1 for resolver in self.resolvers)
        if self.shipping.tags and not self.gpu and lists_several:
            raise several_gpus()
        _ = self.docker
        rows = fleet.build_all(self.resolvers, self.gpu, self._build)
        offer_report()
        return fleet.summarize(rows)

    def build_in_cluster(self, choices: ClusterChoices, *, past_refusals: bool) -> None:
        from trtbake.ship.cluster.build import build_in_cluster

        plans: list[tuple[Plan, PinResolver]] = []
        refusals = []
        for resolver in self.resolvers:
            try:
                plans += [(plan, resolver) for plan in accepted_plans(resolver, self.gpu)]
            except TrtbakeError as error:
                if not past_refusals:
                    raise
                announced(error)
                refusals.append(resolver.recipe.name)
        if self.shipping.tags and len(plans) > len(self.resolvers) - len(refusals):
            raise several_gpus()
        shipping = self.shipping
        arguments = [*(f"--tag={tag}" for tag in shipping.tags), *(f"--engine-from={one}" for one in self.engine_from)]
        arguments += ["--no-verify"] * (not shipping.verify) + ["--no-moving-tags"] * (not shipping.moving_tags)
        arguments += ["--no-reuse"] * (not self.reuse_pushed)
        arguments += [f"--compression={shipping.compression}", f"--parallel={shipping.parallel}"]
        named = [] if choices.print_jobs else [(plan, self._named(plan, resolver)) for plan, resolver in plans]
        pushed = [(plan, image) for plan, image in named if fleet.can_be_tagged(image)]

        def tag_pushed() -> None:
            for plan, image in pushed:
                note_plan(plan)
                try:
                    shipment = Shipment(Build(image, self.executor), replace(shipping, push=True))
                    print(*shipment.run(), sep="\n", flush=True)
                except TrtbakeError as error:
                    announced(error)
                    refusals.append(plan.target.recipe.name)

        without_job = [plan for plan, _ in pushed]
        build_in_cluster(plans, choices, arguments=arguments, without_job=without_job, once_accepted=tag_pushed)
        if refusals:
            raise TrtbakeError(f"no Job was made for {', '.join(refusals)}", "The reasons are above.")

    def _build(self, plan: Plan, resolver: PinResolver) -> str:
        note_plan(plan)
        docker, shipping = self.docker, self.shipping
        if not docker and not self.ships:
            compilation = Compilation.on_this_machine(plan, self.engine_from, reuse_pushed=self.reuse_pushed)
            bundle = compilation.bundle_to_serve_there()
            say(f"The bundle of {resolver.recipe.name} is in {bundle}")
            return str(bundle)
        # Layers go from the base's registry to ours, so only a compiler or a builder needs the base here.
        needs_base = self.executor != ExecutorName.LOCAL or not self.ships
        image = name_image(plan, resolver, self.executor, docker, fetch_base=needs_base)
        build = Build(image, self.executor, self.engine_from, self.reuse_pushed)
        if docker and not self.ships:
            tags, moving = shipping.tags, shipping.moving_tags
            references = [local_image(build, docker, tags=tags, moving_tags=moving, assembler=self.assembler)]
        else:
            references = Shipment(build, shipping).run()
        print(*references, sep="\n", flush=True)
        return references[0]

    @cached_property
    def _docker_if_any(self) -> Docker | None:
        return optional_docker()

    def _named(self, plan: Plan, resolver: PinResolver) -> NamedImage:
        return name_image(plan, resolver, self.executor, self._docker_if_any)

    def print_missing(self, *, past_auto: bool = False) -> None:
        """All or nothing, since a list that quietly lacks a model would pass for a finished fleet."""
        images, failures = [], []
        for resolver in self.resolvers:
            if past_auto and not self.gpu and gpu_choice.is_undecided(resolver.recipe):
                warn(f"{resolver.recipe.name} is left out: it has `gpu: auto`, and this host has no GPU")
                continue
            try:
                for plan in accepted_plans(resolver, self.gpu):
                    images.append(fleet.missing_image(self._named(plan, resolver)))
            except TrtbakeError as error:
                failures.append(error)
        for failure in failures[:-1]:
            say(failure)
        if failures:
            raise failures[-1]
        print(json.dumps({"images": list(filter(None, images))}))


def several_gpus() -> Refused:
    return Refused("--tag would name the images of several GPUs at once", "Choose one with --gpu.")
