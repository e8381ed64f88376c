"""Users' CUDA files: building them with nvcc, and running their kernels and host functions."""
