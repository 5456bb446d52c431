"""A double of FlashInfer 0.6.4: where it looks for kernels, and where it builds them."""

from flashinfer import jit
from flashinfer.version import __version__

__all__ = ["__version__", "jit"]
