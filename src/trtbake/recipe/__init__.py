"""models.yaml, models.lock and GPU names: what the user asked for, and what that was pinned to."""
