"""Calling compiled code, whatever its language: its parameters, its dtype and its launch."""
