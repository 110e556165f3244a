"""What the tests need of the machine. A need that ANYGEMM_REQUIRE lists fails where it would be skipped."""

import importlib
import os

import anygemm
import numpy as np
import pytest


def need(name, is_present, reason):
    if not is_present:
        assert name not in os.environ.get("ANYGEMM_REQUIRE", "").split(","), reason
        pytest.skip(reason, allow_module_level=True)


def package(name):
    need(name, importlib.util.find_spec(name), f"{name} is not installed")
    return importlib.import_module(name)


def integers(*shape, dtype="float32", seed=0):
    """Numbers from -3 to 3, whose products sum exactly in any order."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


@pytest.fixture(params=["opencl", "vulkan", "cuda"])
def accelerator(request):
    """The name of a device that host arrays are sent to."""
    try:
        anygemm.Quantised.from_gguf(bytes(18), "q4_0", (1, 32), device=request.param)
    except RuntimeError as error:
        need(request.param, False, str(error))
    return request.param
