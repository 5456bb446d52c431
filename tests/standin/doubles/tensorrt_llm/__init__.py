"""A double of the tensorrt_llm package. As with the real one, importing it needs the driver and starts MPI."""

import atexit
import ctypes
import getpass
from importlib.metadata import version

__version__ = version("tensorrt_llm")
VERSION = tuple(map(int, __version__.split(".")[:2]))

try:
    cuda = ctypes.CDLL("libcuda.so.1")
except OSError as error:
    raise ImportError(error) from None

getpass.getuser()
mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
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
