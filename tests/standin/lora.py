"""A double of the executor's caches of adapters. An adapter is applied by adding it to a copy of the CPU engine."""

import io
import struct
from pathlib import Path

import numpy

MODULE_IDS = {
    "attn_qkv": 0,
    "attn_q": 1,
    "attn_k": 2,
    "attn_v": 3,
    "attn_dense": 4,
    "mlp_h_to_4h": 5,
    "mlp_4h_to_h": 6,
    "mlp_gate": 7,
}
# The real reader of .npy files knows no bfloat16.
NPY_TYPES = {"f2": "float16", "f4": "float32", "i4": "int32"}
CPU_MATRICES = {
    "attn_dense": "self_attention/linear_1",
    "mlp_h_to_4h": "ffn/linear_0",
    "mlp_gate": "ffn/linear_0_noact",
    "mlp_4h_to_h": "ffn/linear_1",
}


def _ceil(count, size):
    return -(-count // size)


def _read_npy(path):
    assert path.is_file(), f"Could not open file {path}"
    array = numpy.load(path)
    assert array.dtype.str[1:] in NPY_TYPES, f"numpy data type '{array.dtype.str[1:]}' not supported"
    assert not numpy.isfortran(array), "Unsupported value for fortran_order while reading npy file"
    return array.reshape(array.shape[-2:])


def _matrices(model_bin):
    """Writable views of the matrices in CTranslate2's file, by name."""
    stream = io.BytesIO(model_bin)

    def take(layout):
        return struct.unpack(f"={layout}", stream.read(struct.calcsize(f"={layout}")))

    def text():
        return stream.read(*take("H"))[:-1].decode()

    _version, _spec, (_revision, count), found = take("I"), text(), take("II"), {}
    for _ in range(count):
        name, shape, (_type, size) = text(), take(f"{take('B')[0]}I"), take("BI")
        if len(shape) == 2:
            found[name] = numpy.frombuffer(model_bin, numpy.float32, size // 4, stream.tell()).reshape(shape)
        stream.seek(size, io.SEEK_CUR)
    return found


class PeftCache:
    def __init__(self, engine, parameters, free_gpu_bytes):
        self.model, built = engine["pretrained_config"], engine["build_config"]["lora_config"]
        self.tp, self.most = self.model["mapping"]["tp_size"], built["max_lora_rank"]
        self.modules = {MODULE_IDS[name]: name for name in built["lora_target_modules"]}
        self.layers = self.model["num_hidden_layers"] // self.model["mapping"]["pp_size"]

        def number(name, default):
            """A value that is no number silently gives the default."""
            try:
                return type(default)(parameters[f"lora_cache_{name}"])
            except ValueError:
                return default

        widths = [self.local_width(name) for name in self.modules.values()]
        largest, optimal = (min(number(f"{k}_adapter_size", n), self.most) for k, n in (("max", 64), ("optimal", 8)))
        self.page_width = min(widths)
        usual = optimal * self.layers * sum(_ceil(width, self.page_width) for width in widths)
        self.page_slots = max(usual, _ceil(largest * max(widths), self.page_width))
        sizes = {
            "host": number("host_memory_bytes", 1 << 30),
            "device": int(number("gpu_memory_fraction", 0.05) * free_gpu_bytes),
        }
        self.pages = {}
        for place, size in sizes.items():
            slots, least = size // (2 * self.page_width), _ceil(largest * sum(widths) * self.layers, self.page_width)
            assert slots >= least, f"Not enough space allocated to {place} LoRA cache to hold 1 max sized LoRA"
            self.pages[place] = _ceil(slots, self.page_slots)

    def sizes(self, name):
        """In and out. The output projection is taken to be square, and KV heads to be copied for each rank."""
        hidden, inner, head = (self.model[key] for key in ("hidden_size", "intermediate_size", "head_size"))
        queries = self.model["num_attention_heads"] * head
        keys = max(self.model["num_key_value_heads"], self.tp) * head
        outputs = {"attn_q": queries, "attn_k": keys, "attn_v": keys, "attn_qkv": queries + 2 * keys}
        outputs |= {"attn_dense": hidden, "mlp_h_to_4h": inner, "mlp_gate": inner}
        return (inner, hidden) if name == "mlp_4h_to_h" else (hidden, outputs[name])

    def local_width(self, name):
        inputs, outputs = self.sizes(name)
        return inputs // self.tp + outputs if name in ("attn_dense", "mlp_4h_to_h") else inputs + outputs // self.tp

    def pages_for(self, config):
        pages, used = 1, 0
        for module, _, rank, *_ in (row for row in config if row[1] < self.layers):
            assert module in self.modules, "_Map_base::at"
            slots = _ceil(rank * self.local_width(self.modules[module]), self.page_width)
            pages, used = (pages + 1, slots) if used + slots > self.page_slots else (pages, used + slots)
        return pages

    def prefetch(self, folder):
        """Each task's weights and config. A missing folder, and one in it that is no number, are passed over."""
        tasks, free = {}, self.pages["host"]
        for task in (path for path in Path(folder).glob("*/") if path.name.isdigit()):
            assert int(task.name) < 2**31, "stoi"
            weights, config = (_read_npy(task / f"model.lora_{kind}.npy") for kind in ("weights", "config"))
            assert config.dtype == numpy.int32, "bufferCast: bad cast"
            free -= self.pages_for(config.tolist())
            assert free >= 0, "Cache is full. There are no done tasks to evict"
            assert NPY_TYPES[weights.dtype.str[1:]] == self.model["dtype"], "Incompatible data types"
            tasks[int(task.name)] = weights, config.tolist()
        return tasks

    def applied(self, model_bin, weights, config):
        changed = bytearray(model_bin)
        matrices, built = _matrices(changed), set(self.modules.values())
        queries, keys = self.sizes("attn_q")[1], self.sizes("attn_k")[1]
        for row, (module, layer, rank, *_) in zip(weights, config, strict=True):
            name = self.modules[module]
            assert rank <= self.most, f"Invalid low_rank ({rank}). low_rank must be smaller than mMaxLowRank"
            # The kernels take their alignment from the least rank of a batch, which may hold any adapters.
            assert rank % 8 == 0, "misaligned address"
            if name in ("mlp_h_to_4h", "mlp_gate") and not {"mlp_h_to_4h", "mlp_gate"} <= built:
                continue  # The fused MLP applies both or neither.
            inputs, outputs = self.sizes(name)
            down, up = numpy.split(row[: rank * (inputs + outputs)].astype(numpy.float32), [rank * inputs])
            matrix = matrices[f"decoder/layer_{layer}/{CPU_MATRICES.get(name, 'self_attention/linear_0')}/weight"]
            first = {"attn_k": queries, "attn_v": queries + keys}.get(name, 0)
            matrix[first : first + outputs] += up.reshape(outputs, rank) @ down.reshape(rank, inputs)
        return io.BytesIO(changed)
