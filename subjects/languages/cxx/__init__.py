"""What C, C++, CUDA and HIP share: their declarations, their types and their builds' flags."""
