"""What the operator package promises about its imports and its source files."""

import inspect
import subprocess
import sys

import pytest

from gpu_suite_kernels import reference, sources


def test_the_references_need_neither_cupy_nor_the_harness():
    script = (
        "import sys; sys.modules.update(cupy=None, gpu_suite=None)\n"
        "import numpy; from gpu_suite_kernels import network, precision, reference, sources\n"
        "print(reference.relu(numpy.array([-1, 2])))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[0. 2.]\n", done.stderr


def test_each_operator_has_a_reference_with_the_same_signature():
    def signatures(module):
        return {
            name: [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()]
            for name, f in inspect.getmembers(module, inspect.isfunction)
        }

    pytest.importorskip("cupy")
    from gpu_suite_kernels import operators

    assert signatures(operators) == signatures(reference)
    assert operators.FUNCTIONS == reference.FUNCTIONS


def test_headers_are_pasted_in_once_with_their_own_line_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "FOLDER", tmp_path)
    (tmp_path / "a.cuh").write_text("#pragma once\nint a;\n")
    (tmp_path / "k.cu").write_text('#include "a.cuh"\n#include "a.cuh"\nint k;\n')
    assert sources.source_text("k.cu").splitlines() == [
        '#line 1 "k.cu"',
        '#line 1 "a.cuh"',
        "",
        "int a;",
        '#line 2 "k.cu"',
        '#line 3 "k.cu"',
        "int k;",
    ]
