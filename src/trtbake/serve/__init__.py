"""Start an image on this machine, to ask, verify or measure it."""
