"""Turn a model's text into events as it comes: reasoning first, then stop strings, then tool calls."""
