"""Measure an image with NVIDIA's AIPerf."""
