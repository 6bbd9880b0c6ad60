"""The stages of reading a log: bytes (stream), trigger phrases (scan, phrases), what each hit
means (place, mentions, kernels), and which error came first (tally)."""
