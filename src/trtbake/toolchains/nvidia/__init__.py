"""What the two toolchains on NVIDIA's image share: its releases, and the rules and sizing that hold for both."""
