"""NumPy's own tests of `matmul`, loaded from its package and run on ours."""

import numpy as np
import pytest

import anygemm
from conftest import package

package("hypothesis")
theirs = package("numpy._core.tests.test_multiarray")

# The tests that state what we do otherwise, and why. Each must fail, so that this list stays true.
DIFFERENT = {
    "test_result_types": "integer results widen, so that they are exact",
    "test_vector_vector_values": "booleans are counted",
    "test_matrix_matrix_values": "booleans are counted",
    "test_matmul_bool": "booleans are counted",
    "test_out_arg": "the error's message is ours",
    "test_empty_out": "the error's message is ours",
    "test_matmul_object": "objects are refused",
    "test_matmul_object_type_scalar": "objects are refused",
    "test_matmul_empty": "objects are refused",
}


def matmul(a, b, out=None):
    return anygemm.matmul(a, b, out=out)


class TestWithOurs(theirs.TestMatmul):
    matmul = staticmethod(matmul)
    # All but long doubles and objects.
    types = "?bhilqBHILQefdFD"

    @pytest.fixture(autouse=True)
    def replace_numpys(self, request, monkeypatch):
        monkeypatch.setattr(np, "matmul", matmul)
        if reason := DIFFERENT.get(request.node.originalname):
            request.applymarker(pytest.mark.xfail(reason=reason, strict=True))


class TestFloats(theirs.MatmulCommon):
    """The tests that fail above for integers and booleans alone, here with floats and with counts as truth values."""

    types = "?efdFD"

    @staticmethod
    def matmul(a, b):
        result = anygemm.matmul(a, b)
        return result != 0 if a.dtype == bool else result
