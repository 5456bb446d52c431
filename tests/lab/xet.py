"""Xet storage, as far as hf_xet reads it: a file is one block ("xorb") of chunks, with a plan for joining them."""

import hashlib
import json
import re
import time
from dataclasses import dataclass, field

CHUNK_BYTES = 64 << 10
SIGNATURE = "signedForAnHour"


def _chunks(content):
    """Each after its header: a version, the stored size, the kind of compression and the plain size."""
    for start in range(0, len(content), CHUNK_BYTES):
        size = len(chunk := content[start : start + CHUNK_BYTES]).to_bytes(3, "little")
        yield b"\0" + size + b"\0" + size + chunk


@dataclass
class Storage:
    url: str
    files: dict = field(default_factory=dict)
    # The status that answers instead, by the kind of request: token, reconstructions, xorbs or plain.
    blocked: dict = field(default_factory=dict)
    # Statuses that answer the next requests for a plan instead.
    faults: list = field(default_factory=list)
    served: list = field(default_factory=list)

    def pointer_to(self, content):
        self.files[key := hashlib.sha256(content).hexdigest()] = content
        location = f"{self.url}/plain/{key}?X-Amz-Signature={SIGNATURE}"
        return {"Location": location, "X-Linked-Etag": f'"{key}"', "X-Linked-Size": len(content), "X-Xet-Hash": key}

    def grant(self):
        values = {"casUrl": self.url, "accessToken": "for-the-storage", "exp": int(time.time()) + 900}
        names = ("X-Xet-Cas-Url", "X-Xet-Access-Token", "X-Xet-Token-Expiration")
        return (
            self.blocked.get("token", 200),
            dict(zip(names, values.values(), strict=True)),
            json.dumps(values).encode(),
        )

    def answer(self, path, wanted):
        *_, kind, key = path.split("/")
        if key not in self.files:
            return 404, {}, b"{}"
        if status := self.blocked.get(kind) or (kind == "reconstructions" and self.faults and self.faults.pop(0)):
            return status, {}, b"no"
        self.served.append(kind)
        if kind == "plain":
            return 200, {}, self.files[key]
        chunks = list(_chunks(self.files[key]))
        if kind == "xorbs":
            return 200, {}, b"".join(chunks)
        # The client asks for further plans until it is past the end.
        if int(re.search(r"\d+", wanted or "0")[0]) >= len(self.files[key]):
            return 416, {}, b""
        which, where = {"start": 0, "end": len(chunks)}, {"start": 0, "end": sum(map(len, chunks)) - 1}
        source = {"url": f"{self.url}/xorbs/{key}?X-Amz-Signature={SIGNATURE}"}
        plan = {
            "offset_into_first_range": 0,
            "terms": [{"hash": key, "unpacked_length": len(self.files[key]), "range": which}],
            "xorbs": {key: [{**source, "ranges": [{"chunks": which, "bytes": where}]}]},
        }
        return 200, {"Content-Type": "application/json"}, json.dumps(plan).encode()
