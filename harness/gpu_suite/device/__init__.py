"""The only code that talks to CUDA, NVML, CuPy or PyTorch."""
