"""A project that builds in the cluster."""

from dataclasses import dataclass

from lab.project import Project
from lab.tiny_model import tiny_model


@dataclass
class Fleet(Project):
    """`tiny` has a split engine, and `pair` is for two kinds of GPU. Their model is on the claim `files`."""

    def write_models(self, *, registry, base, more=()):
        tiny_model(self.folder / "files/tiny")
        models = {
            "tiny": {"gpu": "h100", "max_layer_size": "4MB"},
            "pair": {"gpu": ["a100", "l4"], "tensor_parallel": 2},
        }
        # Random bytes are all that this model can be expected to say.
        checks = [{"prompt": "a", "contains": "\N{REPLACEMENT CHARACTER}"}]
        defaults = {"source": "./files/tiny", "base_image": base, "max_batch_size": 4, "checks": checks}
        return self.write(models | dict(more), defaults=defaults, registry=registry)

    def start_jobs(self, cluster, *names, environment=(), **choices):
        """`choices` are the command's options, where True is a switch."""
        options = [
            f"--{name.replace('_', '-')}" + ("" if one is True else f"={one}")
            for name, value in {"volume": "files:files", **choices}.items()
            for one in (value if isinstance(value, list | tuple) else [value])
            if one is not None
        ]
        return self.start("build", *names, "--executor=kubernetes", *options, **cluster.environment | dict(environment))
