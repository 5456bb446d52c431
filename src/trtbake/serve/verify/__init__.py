"""Start a server and prove that it works."""
