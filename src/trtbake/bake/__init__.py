"""Take a plan through the engine and the bundle to an image."""
