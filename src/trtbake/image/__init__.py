"""Describe, assemble and read images."""
