"""The direct packer: a bundle becomes layers that stream to a registry, a folder or Docker."""
