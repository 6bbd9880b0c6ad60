"""Find the root GPU error in a text."""

from gpu_suite.launch.catalogue import from_code
from gpu_suite.launch.codes import CODES
from gpu_suite.records import Error


def root_error(text: str) -> Error | None:
    """The root GPU error of an exception or of a process's output, if it has one."""
    for line in text.splitlines():
        if "OutOfMemoryError" in line:
            return from_code(2, line)
        for code in CODES.values():
            if (
                f"cudaError{code.runtime_name}:" in line
                or f"CUDA_ERROR_{code.driver_name}:" in line
            ):
                return from_code(code.number, line)
            if f"CUDA error: {code.message}" in line:
                return from_code(code.number, line)
    return None
