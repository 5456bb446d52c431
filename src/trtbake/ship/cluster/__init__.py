"""The kubernetes executor: one Job for each image, which compiles, verifies and pushes with no Docker daemon."""
