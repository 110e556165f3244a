"""Quantised and sparse weights, gathers and groups."""

import json
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from anygemm import Fault, Gather, Groups, Quantised, Sparse, matmul
from conftest import integers


def four_bit(*shape):
    """Weights that int4 holds exactly."""
    weights = integers(*shape)
    weights[..., 0] = -8
    return weights


def test_quantised_weights_multiply_on_either_side_and_come_back():
    w, x = four_bit(24, 128), integers(2, 3, 128)
    packed = Quantised.quantise(w, "int4")
    assert (packed.shape, packed.T.shape, packed.device) == ((24, 128), (128, 24), "cpu")
    assert w.nbytes // 8 <= packed.nbytes < w.nbytes // 4
    assert_array_equal(matmul(x, packed.T, epilogue="relu(acc)"), np.maximum(x @ w.T, 0), strict=True)
    assert_array_equal(matmul(packed, x[0, 0].astype("float16")), (w @ x[0, 0]).astype("float16"), strict=True)
    assert_array_equal(packed.T.dequantise(), w.T, strict=True)
    with pytest.raises(NotImplementedError, match="f64"):
        matmul(x.astype("float64"), packed.T)
    with pytest.raises(TypeError, match="not float64"):
        Quantised.quantise(w.astype("float64"), "int4")


def test_weights_on_a_device_draw_host_arrays_there(accelerator):
    w, x = four_bit(24, 128), integers(3, 128)
    packed = Quantised.quantise(w, "int4", device=accelerator)
    assert_array_equal(matmul(x, packed.T), x @ w.T, strict=True)
    with pytest.raises(ValueError, match=f"b is on {accelerator}:0"):
        matmul(x, packed.T, device="cpu")


def test_the_bytes_of_gguf_and_a_checkpoint_load(tmp_path):
    block = struct.pack("<e", 0.5) + b"\xf0" * 16
    assert matmul(Quantised.from_gguf(block, "Q4_0", (1, 32)), np.arange(32, dtype="float32")) == 836
    with pytest.raises(ValueError, match="blocks has 18 bytes"):
        Quantised.from_gguf(block, "q4_0", (2, 32))

    tensors = {"fc.weight": ("F8_E4M3", [2, 16], b"\x40" * 32), "fc.weight_scale": ("F32", [1], struct.pack("<f", 3))}
    header, data = {}, b""
    for name, (dtype, shape, elements) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data := data + elements)]}
    text = json.dumps(header).encode()
    (tmp_path / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    (tmp_path / "config.json").write_text('{"quantization_config": {"quant_method": "fp8"}}')
    assert_array_equal(Quantised.load(tmp_path, "fc").dequantise(), np.full((2, 16), 6))
    with pytest.raises(OSError, match="head"):
        Quantised.load(tmp_path, "head")


def test_sparse_weights_multiply_as_what_is_kept():
    w, x = integers(16, 32, dtype="int8"), integers(5, 32, dtype="int8")
    with pytest.raises(ValueError, match="not 2:4 sparse"):
        Sparse.compress(w)
    kept = Sparse.prune(w).decompress()
    assert ((kept == w) | (kept == 0)).all() and np.count_nonzero(kept.reshape(-1, 4), axis=1).max() == 2
    assert_array_equal(matmul(x, Sparse.compress(kept).T), x.astype("int32") @ kept.T, strict=True)


def test_gathers_choose_rows_columns_and_matrices():
    a, b, rows = integers(3, 6, 4), integers(4, 7), np.array([5, 0, 0], "int16")
    assert_array_equal(
        matmul(Gather(a, rows=rows, batch=[2, 1]), Gather(b, columns=[6, 2])), a[[2, 1]][:, rows] @ b[:, [6, 2]]
    )
    assert matmul(Gather(a[0], rows=[]), b).shape == (0, 7)
    assert_array_equal(matmul(Gather(a[0].astype(int), rows=rows), b.astype(int)), a[0, rows] @ b)
    with pytest.raises(Fault, match="row -1"):
        matmul(Gather(a, rows=[-1]), b)
    with pytest.raises(ValueError, match="along K"):
        matmul(Gather(a, columns=[0]), b)
    with pytest.raises(TypeError, match="holds bool"):
        matmul(Gather(a, rows=[True] * 6), b)


def test_groups_divide_the_rows_or_k():
    x, experts, gradient, parts = (
        integers(7, 128),
        four_bit(3, 5, 128),
        integers(7, 5),
        [slice(2), slice(0), slice(2, 7)],
    )
    expected = np.concatenate([x[part] @ expert.T for part, expert in zip(parts, experts)])
    assert_array_equal(matmul(x, Groups(experts.transpose(0, 2, 1), [2, 0, 5])), expected)
    assert_array_equal(matmul(x, Groups(Quantised.quantise(experts, "int4").T, ends=[2, 2, 7])), expected)
    assert_array_equal(matmul(x.T, Groups(gradient, [2, 0, 5])), [x[part].T @ gradient[part] for part in parts])
    with pytest.raises(Fault, match="ends at column 8"):
        matmul(x.T, Groups(gradient, [2, 6]))
