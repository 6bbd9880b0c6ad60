"""Edits to the source of tests, and the patches that carry them. Bytes in, bytes out."""
