"""All that is known about an image, as data and as a table."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from trtbake.files import size_text
from trtbake.image.attachments import Kind, attached, newest
from trtbake.image.description import MANIFEST_LABEL
from trtbake.image.moves import last_move
from trtbake.image.record import ImageRecord
from trtbake.oci.store import referrers_tag

SIGNATURE_TYPES = ("application/vnd.dev.sigstore.bundle", "application/vnd.dev.cosign.artifact.sig")


def inspection(record: ImageRecord) -> dict[str, Any]:
    """An image in Docker's store has nothing attached."""
    image = record.stored
    found = attached(image.store, image.digest) if image else []
    older_format = image and image.store.optional(f"{referrers_tag(image.digest)}.sig")
    signatures = sum(item.kind.startswith(SIGNATURE_TYPES) for item in found)
    return {
        "reference": record.reference,
        "digest": record.digest,
        "image_bytes": record.image_bytes,
        "join_bytes": record.join_bytes,
        "manifest": asdict(record.manifest),
        "labels": {name: value for name, value in record.labels.items() if name != MANIFEST_LABEL},
        "layers": [layer.as_json() for layer in image.layers] if image else None,
        "verify": newest(found, Kind.REPORT),
        "rolled_back_to": move.rolled_back_to if (move := last_move(found)) else None,
        "provenance": newest(found, Kind.PROVENANCE),
        "sbom": newest(found, Kind.SBOM),
        "signatures": signatures + (len(older_format.layers) if older_format else 0),
        "attachments": [{"type": item.kind, "digest": item.manifest.digest, "created": item.created} for item in found],
    }


def _at(source: str, commit: str | None) -> str:
    return f"{source} at {commit}" if commit else source


def rows(record: ImageRecord) -> Iterator[tuple[str, str]]:
    made, details = record.manifest, inspection(record)
    yield "image", record.reference
    yield "digest", record.digest or "none: this image is in Docker's store"
    yield "model", _at(made.model.source, made.model.commit)
    if made.model.base:
        yield "merged into", _at(made.model.base, made.model.base_commit)
    for adapter in made.adapters:
        yield "adapter", f"{adapter.name}: {_at(adapter.source, adapter.commit)}, rank {adapter.rank}, id {adapter.id}"
    if guessing := made.speculation:
        draft = f" by {_at(guessing.source, guessing.commit)}" if guessing.source else ""
        yield "speculation", f"{guessing.method}, up to {guessing.tokens} tokens ahead{draft}"
    yield "licence", made.model.license or "not stated"
    yield "release", f"Triton {made.release}, {made.toolchain} toolchain, engine {made.engine_key[:12]}"
    yield (
        "base",
        "@".join(filter(None, (record.labels.get(f"org.opencontainers.image.base.{k}") for k in ("name", "digest")))),
    )
    yield "runs on", f"{made.ranks} x {made.gpu.name}" if made.gpu else "cpu"
    yield "precision", ", ".join(filter(None, (made.dtype, made.quantization)))
    if made.warm_up:
        yield "warm-up", made.warm_up + ("" if made.warm_up == "done" else ", so each start compiles kernels")
    limits = ("max_batch_size", "max_seq_len", "max_prompt_tokens")
    yield "limits", ", ".join(f"{name} {getattr(made, name)}" for name in limits)
    yield "memory", f"at least {size_text(made.memory_needed)}{' on each GPU' if made.gpu else ''}"
    layers = [layer["size"] for layer in details["layers"] or ()]
    shape = f" in {len(layers)} layers of at most {size_text(max(layers))}" if layers else ""
    yield "size", size_text(record.image_bytes) + shape
    if record.join_bytes:
        yield "split", f"joining at start takes {size_text(record.join_bytes)} of scratch space or memory"
    if record.stored:
        yield from _attachment_rows(details)


def _attachment_rows(details: dict[str, Any]) -> Iterator[tuple[str, str]]:
    report, provenance, sbom = details["verify"], details["provenance"], details["sbom"]
    yield "verify", report["verdict"] if report else "no report"
    for check in report["checks"] if report else ():
        yield "", f"{check['name']}: {check['status']}, {check['detail'].splitlines()[0]}"
    if earlier := details["rolled_back_to"]:
        yield "rolled back", f"to {earlier}"
    run = (provenance or {}).get("predicate", {}).get("runDetails")
    yield (
        "provenance",
        f"SLSA v1, {run['builder']['id']}, {run.get('metadata', {}).get('finishedOn')}" if run else "none",
    )
    yield "SBOM", f"CycloneDX, {len(sbom.get('components', ()))} components" if sbom else "none"
    count = details["signatures"]
    yield "signatures", f"{count} (`cosign verify` checks them)" if count else "none"
