"""What runs in the workers."""
