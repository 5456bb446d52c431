"""Registries, OCI folders and the Docker engine."""
