"""Threads and placement: which trial runs where and when, and what becomes of its results."""
