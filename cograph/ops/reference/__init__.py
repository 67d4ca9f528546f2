"""Plain torch implementations of the operators that have a Numba kernel.

They run wherever the kernel does not: on other devices, with other dtypes and under `torch.compile`. Tests
compare the kernels with them. `linear`, `dropout` and `normalize_rows` fall back to `torch.nn.functional`
instead, and the portable backend of attention is `cograph.ops.tiles`.
"""
