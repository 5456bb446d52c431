"""Run a command in the base image. An executor decides where, and `program/` is the end inside it."""
