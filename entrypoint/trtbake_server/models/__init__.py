"""What the Triton Python models of our own share: their tensors, and the ensemble around `tensorrt_llm`."""
