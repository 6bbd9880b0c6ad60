"""Neural-network operators in CUDA C, each beside a NumPy reference.

`operators` (needs CuPy) and `reference` (needs only NumPy) offer the same functions with the same
signatures. This module imports neither, and no import in the package starts CUDA.
"""
