"""Finds the kernels of a source file, what each computes and how it is called."""
