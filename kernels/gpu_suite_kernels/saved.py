"""What batch norm's forward pass hands to its backward pass."""

from typing import Any, NamedTuple


class Statistics(NamedTuple):
    """The values that a batch was normalised with: CuPy arrays, or NumPy's from the reference."""

    mean: Any
    variance: Any
    eps: float
    is_global: bool
    """True if `mean` and `variance` were given, and so do not depend on the batch."""
