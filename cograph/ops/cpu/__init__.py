"""Numba kernels for the CPU. They are imported on first use, because importing Numba is slow."""
