"""The arrays of CuPy, JAX and ml_dtypes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import anygemm
from conftest import integers, package


def test_cupy_arrays_stay_on_their_gpu_and_its_current_stream():
    cupy, x, w = package("cupy"), integers(2, 2, 2, 9, 16), integers(16, 8)
    with cupy.cuda.Stream(non_blocking=True):
        a, b = cupy.asarray(x), cupy.asarray(w)
        found = anygemm.matmul(a[..., ::-1, :], b.astype("float64"), epilogue="acc + bias", bias=b[0])
        assert isinstance(found, cupy.ndarray)
        assert_array_equal(found.get(), x[..., ::-1, :] @ w.astype("float64") + w[0], strict=True)

        class OnlyDlpack:
            __dlpack__, __dlpack_device__ = b.__dlpack__, b.__dlpack_device__

        assert_array_equal(cupy.from_dlpack(anygemm.matmul(OnlyDlpack(), b[:8])).get(), w @ w[:8])
        assert_array_equal(cupy.from_dlpack(anygemm.matmul(b.T, OnlyDlpack())).get(), w.T @ w)


def test_jax_arrays_give_jax_arrays():
    jax, x, w = package("jax"), integers(2, 2, 2, 9, 16), integers(16, 8)
    a, b = jax.numpy.asarray(x, "bfloat16"), jax.numpy.asarray(w, "bfloat16")
    for left, right in [(a, b), (a[0, 0, 0], b[:, 0].astype("float32"))]:
        found, expected = anygemm.matmul(left, right), left @ right
        assert isinstance(found, jax.Array) and (found.dtype, found.devices()) == (expected.dtype, a.devices())
        assert_array_equal(np.asarray(found, "float32"), np.asarray(expected, "float32"))
    with pytest.raises(TypeError, match="narrow|8 bits"):
        anygemm.matmul(b.astype("int32").T, b.astype("int32"))


def test_numpy_arrays_of_bfloat16_and_fp8_multiply():
    types, x = package("ml_dtypes"), integers(5, 16)
    for dtype in (types.bfloat16, types.float8_e4m3fn, types.float8_e5m2):
        found = anygemm.matmul(x.astype(dtype), x.astype(dtype).T)
        assert found.dtype == types.bfloat16
        assert_array_equal(found.astype("float32"), x @ x.T)
