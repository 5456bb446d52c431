from flashinfer.jit import core, env

__all__ = ["core", "env"]
