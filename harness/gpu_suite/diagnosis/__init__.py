"""Verdicts, search and statistics. Pure: no processes and no CUDA."""
