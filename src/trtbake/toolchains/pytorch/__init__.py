"""TensorRT-LLM's PyTorch backend, which loads a checkpoint instead of an engine."""
