"""Adapters for array libraries: their own functions, and users' callables on their arrays."""
