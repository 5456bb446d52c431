"""A double of the tensorrt_llm package. As with the real one, importing it needs the driver and starts MPI."""

import atexit
import ctypes
import getpass
from importlib import import_module
from importlib.metadata import version

__version__ = version("tensorrt_llm")
VERSION = tuple(map(int, __version__.split(".")[:2]))

try:
    cuda = ctypes.CDLL("libcuda.so.1")
except OSError as error:
    raise ImportError(error) from None

getpass.getuser()
mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
if VERSION >= (1, 2):
    import_module("mpi4py.MPI")
else:
    mpi.MPI_Init(None, None)
    atexit.register(mpi.MPI_Finalize)
WORLD = ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world"))
# The real one prints such a line too, so it comes before every tool's help.
print(f"[TensorRT-LLM stand-in] version: {__version__}", flush=True)


def _asked(function, *before, after=()):
    value = ctypes.c_int()
    assert function(*before, ctypes.byref(value), *after) == 0
    return value.value


def mpi_rank():
    return _asked(mpi.MPI_Comm_rank, WORLD)


def mpi_size():
    return _asked(mpi.MPI_Comm_size, WORLD)


def sm_version():
    if cuda.cuInit(0):
        raise RuntimeError("CUDA error: no CUDA-capable device is detected")
    return 10 * _asked(cuda.cuDeviceGetAttribute, after=(75, 0)) + _asked(cuda.cuDeviceGetAttribute, after=(76, 0))


def gpu_bytes():
    size = ctypes.c_size_t()
    assert cuda.cuInit(0) == 0 and cuda.cuDeviceTotalMem_v2(ctypes.byref(size), 0) == 0
    return size.value


def device_count():
    return 0 if cuda.cuInit(0) else _asked(cuda.cuDeviceGetCount)


def __getattr__(name):
    """The real package imports these at once. The converters would only wait for them."""
    if VERSION >= (1, 2) and name in ("LLM", "SamplingParams"):
        return getattr(import_module("tensorrt_llm.llmapi"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if VERSION >= (1, 2):
    # So FlashInfer's folders are settled, and its log is written, by this import.
    import_module("tensorrt_llm._torch.models")
