"""What is kept of a run, so that a failure can be understood by someone who was not there."""
