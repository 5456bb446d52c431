"""A toolchain turns weights into an engine, and names the Triton repository that serves it."""
