"""GitHub Actions for a repository that has only a catalogue."""
