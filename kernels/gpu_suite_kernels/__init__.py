"""CuPy operators."""
