"""Serve through TensorRT-LLM's PyTorch backend. Only `llm` knows of Triton."""
