"""Adapters that compile a user's source file."""
