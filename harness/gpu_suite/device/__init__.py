"""The only code that talks to CUDA, NVML or a GPU library."""
