"""Run an operator on the card and its reference on the host, and compare the two.

Layouts are prepared and results are compared on the host, so the only kernels are the operators'.
"""

import numpy as np
import pytest

from gpu_suite_kernels import reference
from gpu_suite_kernels.precision import assert_close
from gpu_suite_kernels.saved import Statistics

cupy = pytest.importorskip("cupy")

from gpu_suite_kernels import operators  # noqa: E402


def dense(host):
    return cupy.asarray(host, order="C")


def strided(host):
    """Put the elements in every second place of the last axis, with other values between."""
    spaced = np.repeat(host, 2, axis=-1)
    spaced[..., 1::2] = 77
    return dense(spaced)[..., ::2]


def unaligned(host):
    """Keep C order, but start one element past the 16-byte boundary."""
    return dense(np.insert(host.ravel(), 0, 77))[1:].reshape(host.shape)


def to_device(value, layout=dense):
    return _convert(value, np.ndarray, layout)


def to_host(value):
    return _convert(value, cupy.ndarray, cupy.asnumpy)


def check(name, *arguments, layout=dense, terms=1, **options):
    """Assert that the operator matches its reference, in its results and in its arguments after.

    `terms` is the length of the operator's longest sum. Returns the results, on the host.
    """
    on_device = to_device(arguments, layout)
    actual = to_host(getattr(operators, name)(*on_device, **options))
    on_host = _convert(arguments, np.ndarray, np.copy)
    expected = getattr(reference, name)(*on_host, **options)

    _compare(actual, expected, terms)
    _compare(to_host(on_device), on_host, terms)
    return actual


def cases(names="shape", /, **named):
    """Parametrise a test by `names` and `layout`. A case that names no layout is dense."""
    return pytest.mark.parametrize(
        f"{names}, layout",
        [
            pytest.param(*(values if callable(values[-1]) else (*values, dense)), id=name)
            for name, values in named.items()
        ],
    )


def _convert(value, kind, function):
    if isinstance(value, Statistics):
        return Statistics(*_convert(tuple(value), kind, function))
    if isinstance(value, tuple):
        return tuple(_convert(item, kind, function) for item in value)
    return function(value) if isinstance(value, kind) else value


def _compare(actual, expected, terms):
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            _compare(*pair, terms)
    elif isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
        assert_close(actual, expected, terms=terms)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)
