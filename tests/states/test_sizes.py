import random

import numpy
import pytest

from gpu_suite.device.limits import Limit
from gpu_suite.errors import BadInput
from gpu_suite.sizes import format_size, parse_size


@pytest.mark.parametrize(
    ("written", "size"),
    [
        ("64 MiB", 64 << 20),
        (" 1.5gib ", 3 << 29),
        ("2kB", 2000),
        ("4.35 MB", 4_350_000),
        ("400 bytes", 400),
        ("0", 0),
        (4096, 4096),
        (1e6, 1_000_000),
        (numpy.int64(8), 8),
    ],
)
def test_sizes_are_read(written, size):
    assert parse_size(written) == size


@pytest.mark.parametrize(
    "written", ["", "MiB", "64M", "-1 MiB", "1,5 GiB", -1, True, float("nan"), float("inf"), [1]]
)
def test_what_is_no_size_is_refused_with_the_units(written):
    with pytest.raises(BadInput, match="KiB, MiB"):
        parse_size(written)


@pytest.mark.parametrize(
    ("size", "text"),
    [(0, "0 B"), (1023, "1023 B"), (1536, "1.5 KiB"), ((1 << 20) - 1, "1 MiB"), (-2048, "-2 KiB")],
)
def test_sizes_are_written(size, text):
    assert format_size(size) == text


def test_a_written_size_reads_back_to_within_its_rounding():
    chance = random.Random(0)
    for _ in range(500):
        size = chance.getrandbits(chance.randint(1, 48))
        assert parse_size(format_size(size)) == pytest.approx(size, rel=0.05)


def test_a_limit_names_each_measure_that_exceeds_it():
    limit = Limit.parse(peak="1 MiB", retained=0)
    assert limit.violation({"gpu_peak_bytes": 1 << 20, "gpu_retained_bytes": 0}) is None
    assert limit.violation({"gpu_peak_bytes": None}) is None
    assert limit.violation({"gpu_peak_bytes": 3 << 20, "gpu_retained_bytes": 512}) == (
        "peak GPU memory was 3 MiB, over the limit of 1 MiB; "
        "retained GPU memory was 512 B, over the limit of 0 B"
    )


def test_a_narrow_excess_is_shown_in_bytes():
    message = Limit.parse(peak="1 MiB").violation({"gpu_peak_bytes": (1 << 20) + 512})
    assert "1,049,088 B, over the limit of 1,048,576 B" in message


@pytest.mark.parametrize(
    ("args", "kwargs", "words"),
    [
        ((), {}, "needs peak="),
        (("1 MiB",), {}, "needs peak="),
        ((), {"peek": 1}, "no argument peek"),
        ((), {"retained": "lots"}, "retained=.*'lots' is not a size"),
    ],
)
def test_a_mistaken_limit_is_refused(args, kwargs, words):
    with pytest.raises(BadInput, match=words):
        Limit.parse(*args, **kwargs)
