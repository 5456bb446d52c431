"""The compile program, which runs inside the base image. It needs nothing but the standard library."""
