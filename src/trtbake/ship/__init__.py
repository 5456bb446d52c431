"""Verify, push, attest and tag, here or in a cluster."""
