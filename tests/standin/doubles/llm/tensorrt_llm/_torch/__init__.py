"""The PyTorch backend, without PyTorch."""
