"""The APIs that clients speak. Each reads its own bodies and writes its own replies, with no I/O."""
