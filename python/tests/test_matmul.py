"""`anygemm.matmul` on NumPy's arrays, against NumPy's own results."""

import doctest
import itertools
import re
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anygemm
from anygemm import Fault, matmul
from conftest import integers


def assert_same(found, expected):
    assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    "left, right",
    [
        ((2, 3, 4, 5, 6), (6, 7)),
        ((2, 1, 4, 5, 6), (3, 1, 6, 7)),
        ((2, 1, 2, 1, 2, 1, 2, 1, 5, 6), (3, 1, 1, 1, 2, 1, 2, 6, 7)),
        ((6,), (2, 3, 4, 6, 7)),
        ((2, 0, 4, 5, 6), (4, 6, 7)),
        ((3, 4, 5, 6), (6,)),
        ((3, 1, 6), (6, 7)),
        ((3, 0, 6), (6, 7)),
        ((3, 5, 0), (0, 7)),
    ],
)
def test_shapes_are_numpys_with_and_without_out(left, right):
    a, b = integers(*left), integers(*right)
    assert_same(matmul(a, b), a @ b)
    out = np.full_like(a @ b, np.nan)
    assert matmul(a, b, out=out) is out
    assert_same(out, a @ b)


def test_any_strides_and_byte_order_multiply():
    x, w = integers(4, 6, 8), integers(8, 5)
    packed = np.zeros(x.shape, [("pad", "u1"), ("x", "f4")])
    packed["x"] = x
    views = [x[::-1, :, ::-1], x[:, ::2], x.transpose(1, 0, 2), np.broadcast_to(x[0], x.shape), packed["x"]]
    for a in [*views, x.astype(">f4"), x.tolist(), np.asmatrix(x[0])]:
        assert_array_equal(matmul(a, w), np.asarray(a) @ w)
    out = np.zeros((4, 6, 5), ">f4")
    matmul(x, w, out=out[::-1])
    assert_array_equal(out[::-1], x @ w)


def test_floats_are_promoted_as_in_numpy():
    for types in itertools.product("?bhiqBHIQefdFD", "efdFD"):
        a, b = abs(integers(3, 4)).astype(types[0]), integers(4, 2, dtype=types[1])
        assert_same(matmul(a, b), a @ b)
        assert_same(matmul(b.T, a.T), b.T @ a.T)


@pytest.mark.parametrize(
    "left, right, result",
    [("?", "?", "i4"), ("i1", "u1", "i4"), ("u1", "u1", "u4"), ("i2", "?", "i8"), ("u8", "i4", "i8")],
)
def test_integers_widen(left, right, result):
    a, b = np.full((2, 300), 127, left), np.full((300, 2), 127, right)
    assert_same(matmul(a, b), a.astype(result) @ b.astype(result))


def test_wide_integers_are_exact_or_an_error():
    a, b = np.random.default_rng(1).integers(-(2**29), 2**29, (2, 9, 9))
    assert_same(matmul(a, b), a @ b)
    assert_same(matmul(a, b, epilogue="acc - c", c=a @ b - 1), np.ones((9, 9), "int64"))
    assert matmul([2**62, 2**62, 5], [2**62, -(2**62), -1]) == -5
    assert matmul([-(2**63)], [1]) == -(2**63)
    assert_same(matmul(np.array([[2**64 - 1]], "uint64"), [[1]]), np.array([[2**64 - 1]], "uint64"))
    for a, b in [([2**32], [2**32]), ([-(2**63)], [2]), ([[2**62], [-1]], [2]), ([2**62], [2**62])]:
        with pytest.raises(Fault, match="beyond 64-bit"):
            matmul(a, b)
    assert matmul(np.full(140_000, -128, "int8"), np.full(140_000, -128, "int8")) == 2_293_760_000


def test_a_narrow_result_holds_the_value_or_is_an_error():
    x = np.array([[10, 6]], "int8")
    assert_same(matmul(x, x.T, out_dtype="uint8"), np.array([[136]], "uint8"))
    assert_same(matmul(x, x.T, out_dtype="int8", epilogue="acc"), np.array([[127]], "int8"))
    out = np.zeros((1, 1), "int8")
    with pytest.raises(Fault, match="136, which int8"):
        matmul(x, x.T, out=out)
    assert out == 0
    with pytest.raises(Fault, match="4162314256"):
        matmul(np.full(4, 127, "int8"), np.full(4, 127, "int8"), epilogue="acc * acc", out_dtype="int32")


def test_out_may_overlap_an_input():
    x = integers(6, 6)
    square, update = x @ x, (x @ x)[2:, 2:] - (x @ x)[2:, :2] @ (x @ x)[:2, 2:]
    assert_same(matmul(x, x, out=x), square)
    matmul(x[2:, :2], x[:2, 2:], out=x[2:, 2:], epilogue="c - acc", c=x[2:, 2:])
    assert_same(x[2:, 2:], update)


def test_formulas_see_the_shape_that_numpy_gives_the_product():
    x, w, bias, v = integers(3, 4, 6), integers(6, 5), integers(5), integers(6)
    product = x @ w
    for formula, values, expected in [
        ("relu(acc + bias) * s", {"bias": bias, "s": np.float32(0.5)}, np.maximum(product + bias, 0) / 2),
        ("where(mask, acc, 0)", {"mask": product > 1}, np.where(product > 1, product, 0)),
        ("row_sum(acc)", {}, product.sum(-1, keepdims=True)),
        ("column_max(acc)", {}, product.max(-2, keepdims=True)),
        ("acc - sum(acc)", {}, product - product.sum()),
        ("acc * row_index()", {}, product * np.arange(4, dtype="float32")[:, None]),
        ("acc * z", {"z": 2j}, product * np.complex64(2j)),
        ("acc + t", {"t": np.array(0.1)}, product + np.array([0.1])),
    ]:
        assert_same(matmul(x, w, epilogue=formula, **values), expected)
    assert_same(matmul(x, v, epilogue="acc + c", c=bias[:4]), x @ v + bias[:4])
    assert_same(matmul(v, w, epilogue="acc + c", c=bias), v @ w + bias)
    deep, scale = integers(2, 3, 2, 4, 6), integers(3, 1, 1, 5)
    assert_same(matmul(deep, w, epilogue="acc * scale", scale=scale), deep @ w * scale)
    assert matmul(x.astype("float16"), w.astype("float16"), epilogue="acc + bias", bias=bias).dtype == "float32"


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Standard(OnlyDlpack):
    """An immutable array of a library that follows the array API standard."""

    def __init__(self, array):
        super().__init__(array)
        self.array, self.shape, self.ndim, self.dtype = array, array.shape, array.ndim, array.dtype

    def __array_namespace__(self):
        return Standard

    @staticmethod
    def from_dlpack(array):
        return Standard(np.from_dlpack(array))


def test_any_array_with_dlpack_is_taken_and_its_kind_returned():
    a, b = integers(3, 4), integers(4, 5)
    assert_same(matmul(OnlyDlpack(a), b), a @ b)
    assert_same(matmul(a, Standard(b)).array, a @ b)
    with pytest.raises(TypeError, match="cannot be written"):
        matmul(a, b, out=Standard(a @ b))


def test_host_arrays_visit_a_device(accelerator):
    x, w, bias = integers(2, 9, 40), integers(17, 40), integers(17)
    call = {"epilogue": "acc + bias", "bias": bias, "device": accelerator}
    assert_same(matmul(x, w.T, **call), x @ w.T + bias)
    out = np.zeros((2, 9, 34), "float32")
    matmul(x, w.T, out=out[..., ::2], **call)
    assert_same(out[..., ::2], x @ w.T + bias)
    assert not out[..., 1::2].any()
    with pytest.raises(Fault, match="row 99"):
        matmul(anygemm.Gather(x[0], rows=[99]), w.T, device=accelerator)
    anygemm.synchronize()


def test_other_threads_run_during_a_product():
    x, span, ticks = np.ones((600, 600), "complex128"), [], []
    thread = threading.Thread(
        target=lambda: (span.append(time.monotonic()), matmul(x, x), span.append(time.monotonic()))
    )
    thread.start()
    while thread.is_alive():
        ticks.append(time.monotonic())
        time.sleep(0.0005)
    third = (span[1] - span[0]) / 3
    assert any(span[0] + third < tick < span[1] - third for tick in ticks)


X = integers(2, 3)


@pytest.mark.parametrize(
    "a, b, options, exception, words",
    [
        (X, X, {}, ValueError, "A is 2×3 but B is 2×3"),
        (integers(4, 2, 3), X, {}, ValueError, "A is 4×2×3 but B is 2×3"),
        (integers(2, 2, 2, 2, 3), integers(3, 1, 3, 2), {}, ValueError, "(2, 2, 2) and (3, 1)"),
        (X, 2.0, {}, ValueError, "b has no axes"),
        (X, X.T.astype("longdouble"), {}, TypeError, "b holds float128"),
        ([["a"]], X, {}, TypeError, "a holds str"),
        (np.ma.masked_less(X, 0), X.T, {}, TypeError, "masked"),
        (X, X.T, {"out": np.zeros((3, 2), "f")}, ValueError, "must be 2×2"),
        (X, X.T, {"out": np.zeros((1, 2, 2), "f")}, ValueError, "(1, 2, 2)"),
        (X, X.T, {"out": np.broadcast_to(X[0, 0], (2, 2))}, ValueError, "read-only"),
        (X, X.T, {"out": [[0, 0], [0, 0]]}, TypeError, "out is a list"),
        (X, X.T, {"out_dtype": int}, TypeError, "float32 cannot be stored as int64"),
        (X, X.T, {"out": np.zeros((2, 2)), "out_dtype": "f"}, TypeError, "out holds float64"),
        (X, X.T, {"bias": X}, TypeError, "got bias="),
        (X, X.T, {"epilogue": "acc + bias"}, ValueError, "bias has no value"),
        (X, X.T, {"epilogue": "acc + bias", "bias": X}, ValueError, "bias is 2×3"),
        (X, X.T, {"epilogue": "gleu(acc)"}, ValueError, "gelu"),
        (X, X.T, {"precision": "half"}, ValueError, '"half"'),
        (X, X.T, {"device": "abacus"}, ValueError, '"abacus"'),
        (X, X.T, {"device": "cuda:99"}, RuntimeError, "choose"),
        (np.broadcast_to(X[0, 0], (2**30, 1)), np.broadcast_to(X[0, 0], (1, 2**20)), {}, MemoryError, "allocate"),
    ],
)
def test_a_mistake_is_the_usual_exception_and_names_its_values(a, b, options, exception, words):
    with pytest.raises(exception, match=re.escape(words)):
        matmul(a, b, **options)


def test_the_documented_examples_run():
    assert doctest.testmod(anygemm) == (0, 3)
    root = Path(__file__).parents[2]
    blocks = [
        re.findall(r"```python\n(.*?)```", (root / page).read_text(), re.DOTALL)
        for page in ("README.md", "docs/python.md")
    ]
    blocks = [block for block in sum(blocks, []) if "torch" not in block]
    assert len(blocks) >= 3
    for block in blocks:
        exec(block, {})


def test_a_softmax_is_within_its_bound():
    x = np.random.default_rng(2).normal(size=(5, 8)).astype("float32")
    powers = np.exp(x.astype("float64") @ x.T)
    assert_allclose(matmul(x, x.T, epilogue="softmax(acc)"), powers / powers.sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "complex128", "int8", "int64"])
@pytest.mark.parametrize("left, right", [((5, 3), (3, 7)), ((2, 6, 3), (3, 4)), ((2, 1, 2, 4, 3), (3, 1, 3, 4))])
def test_a_triangle_has_zeros_beside_it_and_leaves_the_rest_of_out_alone(dtype, left, right):
    a, b = ((np.arange(np.prod(shape)) % 5 + 1).reshape(shape).astype(dtype) for shape in (left, right))
    whole = matmul(a, b)
    for triangle, part in [("lower", np.tril), ("Upper", np.triu)]:
        assert_same(matmul(a, b, triangle=triangle), part(whole))
        kept = np.where(part(np.ones(whole.shape)), whole, -1)
        for out, device in [
            (np.full_like(whole, -1), "cpu"),
            (np.full_like(whole, -1)[..., ::-1], None),
            (np.full_like(whole, -1), None),
        ]:
            assert_same(matmul(a, b, triangle=triangle, out=out, device=device), kept)


def test_a_gram_matrix_is_mirrored_and_a_triangle_may_overwrite_its_operand():
    z = np.random.default_rng(1).standard_normal((40, 60)).view(np.complex128)
    gram = matmul(z, z.conj().T, triangle="mirrored", precision="native")
    assert_same(gram, gram.conj().T)
    assert_allclose(gram, z @ z.conj().T, atol=1e-12)
    x = np.array([[1.0, 2.0], [3.0, 4.0]])
    assert_same(matmul(x, x, triangle="lower", out=x), np.array([[7.0, 2.0], [15.0, 22.0]]))
    with pytest.raises(ValueError, match="b is a vector"):
        matmul(x, x[0], triangle="lower")
    with pytest.raises(ValueError, match='no triangle "left"'):
        matmul(x, x, triangle="left")


def test_a_formula_of_a_matrix_times_a_vector_runs_along_the_result():
    a, v, b = integers(2, 6, 4).astype("float64"), np.array([1.0, 0.0, -1.0, 0.5]), np.arange(6.0)
    powers = np.exp(a @ v + b)
    assert_allclose(matmul(a, v, epilogue="softmax(acc + b)", b=b), powers / powers.sum(-1, keepdims=True))
    assert_allclose(matmul(anygemm.Gather(a[0], rows=[5, 1]), v, epilogue="row_sum(acc)"), [(a[0, [5, 1]] @ v).sum()])
    with pytest.raises(ValueError, match="3 elements"):
        matmul(a, v[:3], epilogue="acc")
    with pytest.raises(ValueError, match="no rows to gather"):
        matmul(anygemm.Gather(v, rows=[0]), v)


def test_a_product_that_only_uint64_holds_can_be_asked_for_as_that():
    assert_same(matmul(np.array([[2**62]]), np.array([[2]]), out_dtype="uint64"), np.array([[2**63]], "uint64"))
