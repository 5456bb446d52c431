"""Carry out one `build` command."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from trtbake.cluster.choices import ClusterChoices
from trtbake.errors import Refused, TrtbakeError
from trtbake.executors.names import ExecutorName
from trtbake.image.build import Build
from trtbake.image.docker import Docker, NoEngine
from trtbake.pack.choices import Assembler
from trtbake.plan import gpu_choice
from trtbake.plan.plan import Plan
from trtbake.plan.resolve import accepted_plans
from trtbake.progress import say, warn
from trtbake.recipe.pinning import Pinner
from trtbake.records.lookup import optional_docker
from trtbake.ship import fleet
from trtbake.ship.shipment import Route, Shipment


@dataclass(frozen=True, kw_only=True)
class Order:
    pinners: Sequence[Pinner]
    gpu: str | None
    executor: ExecutorName
    route: Route
    assembler: Assembler | None = None
    engine_from: Sequence[str] = ()

    @cached_property
    def docker(self) -> Docker | None:
        try:
            return Docker.connect(local=self.executor != ExecutorName.BUILDKIT)
        except NoEngine as error:
            if self.executor != ExecutorName.LOCAL:
                raise
            if not self.ships:
                say(f"No image can be assembled, as {error.reason}.")
            return None

    @property
    def ships(self) -> bool:
        return self.route.push or self.route.folder is not None

    def require_registry(self) -> None:
        if any(not pinner.recipe.registry for pinner in self.pinners):
            raise Refused("the catalogue names no registry", "Add a line such as `registry: ghcr.io/org` at its top.")

    def build_named(self) -> None:
        """Every refusal of a plan comes before the first build."""
        plans = [(plan, pinner) for pinner in self.pinners for plan in accepted_plans(pinner, self.gpu)]
        if self.route.tags and len(plans) > len(self.pinners):
            raise several_gpus()
        for plan, pinner in plans:
            self._build(plan, pinner)

    def build_all(self) -> int:
        if self.route.tags and not self.gpu and any(len(pinner.recipe.settings.gpu) > 1 for pinner in self.pinners):
            raise several_gpus()
        _ = self.docker
        return fleet.summarize(fleet.build_all(self.pinners, self.gpu, self._build))

    def build_in_cluster(self, choices: ClusterChoices, *, past_refusals: bool) -> None:
        from trtbake.cluster.build import build_in_cluster

        plans: list[tuple[Plan, Pinner]] = []
        refusals = []
        for pinner in self.pinners:
            try:
                plans += [(plan, pinner) for plan in accepted_plans(pinner, self.gpu)]
            except TrtbakeError as error:
                if not past_refusals:
                    raise
                say(error)
                refusals.append(pinner.recipe.name)
        if self.route.tags and len(plans) > len(self.pinners) - len(refusals):
            raise several_gpus()
        route = self.route
        arguments = [*(f"--tag={tag}" for tag in route.tags), *(f"--engine-from={one}" for one in self.engine_from)]
        arguments += ["--no-verify"] * (not route.verify) + ["--no-moving-tags"] * (not route.moving_tags)
        arguments += [f"--compression={route.compression}", f"--parallel={route.parallel}"]
        named = [] if choices.print_jobs else [self._only_named(plan, pinner) for plan, pinner in plans]
        pushed = list(filter(fleet.can_be_tagged, named))

        def tag_pushed() -> None:
            for build in pushed:
                try:
                    print(*Shipment(build, replace(route, push=True)).run(), sep="\n", flush=True)
                except TrtbakeError as error:
                    say(error)
                    refusals.append(build.pinner.recipe.name)

        without_job = [build.accepted for build in pushed]
        build_in_cluster(plans, choices, arguments=arguments, without_job=without_job, once_accepted=tag_pushed)
        if refusals:
            raise TrtbakeError(f"no Job was made for {', '.join(refusals)}", "The reasons are above.")

    def _build(self, plan: Plan, pinner: Pinner) -> str:
        build = Build(plan, pinner, self.executor, self.docker, packed=self.ships, engine_from=self.engine_from)
        route = self.route
        if self.ships:
            references = Shipment(build, route).run()
        elif self.docker:
            references = [build.image(tags=route.tags, moving_tags=route.moving_tags, assembler=self.assembler)]
        else:
            say(f"The bundle of {pinner.recipe.name} is in {(bundle := build.bundle())}")
            return str(bundle)
        print(*references, sep="\n", flush=True)
        return references[0]

    @cached_property
    def _docker_if_any(self) -> Docker | None:
        return optional_docker()

    def _only_named(self, plan: Plan, pinner: Pinner) -> Build:
        return Build(plan, pinner, self.executor, self._docker_if_any, packed=True, only_naming=True)

    def print_missing(self, *, past_auto: bool = False) -> None:
        """All or nothing, since a list that quietly lacks a model would pass for a finished fleet."""
        images, failures = [], []
        for pinner in self.pinners:
            if past_auto and not self.gpu and gpu_choice.is_undecided(pinner.recipe):
                warn(f"{pinner.recipe.name} is left out: it has `gpu: auto`, and this host has no GPU")
                continue
            try:
                for plan in accepted_plans(pinner, self.gpu):
                    images.append(fleet.missing_image(self._only_named(plan, pinner)))
            except TrtbakeError as error:
                failures.append(error)
        for failure in failures[:-1]:
            say(failure)
        if failures:
            raise failures[-1]
        print(json.dumps({"images": list(filter(None, images))}))


def several_gpus() -> Refused:
    return Refused("--tag would name the images of several GPUs at once", "Choose one with --gpu.")
