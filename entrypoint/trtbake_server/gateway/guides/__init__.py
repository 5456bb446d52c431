"""Guides for the engine: JSON schemas, regular expressions and choices.

xgrammar throws on what it can't compile, and TensorRT-LLM's executor then ends every running request.
So a guide is written anew here, from parts that are known to compile.
"""
