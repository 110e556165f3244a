"""anygemm's products as PyTorch operators, which work under autograd, autocast, `torch.compile` and CUDA graphs.

They take what PyTorch's own take, in any floating-point or complex type. float32 is multiplied as TF32 only where
PyTorch is set to allow that.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from ._matmul import matmul as multiply
from ._operands import Groups

__all__ = ["Linear", "grouped_matmul", "linear", "matmul", "patch"]

Model = TypeVar("Model", bound=torch.nn.Module)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`torch.matmul`."""
    result: Tensor = torch.ops.anygemm.matmul(_operand(a), _operand(b))
    return result


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, with the bias added in the product's kernel."""
    if weight.ndim == 1:
        return matmul(input, weight) if bias is None else matmul(input, weight) + _operand(bias)
    result: Tensor = torch.ops.anygemm.linear(
        _operand(input), _operand(weight), None if bias is None else _operand(bias)
    )
    return result


def grouped_matmul(a: Tensor, b: Tensor, sizes: Tensor) -> Tensor:
    """Multiplies the first `sizes[0]` rows of an [M, K] `a` by the first matrix of a [G, K, N] `b`, and so on.

    Rows after the last group give zeros. With a [K, N] `b` the groups divide K instead, and the result is [G, M, N].
    """
    result: Tensor = torch.ops.anygemm.grouped_matmul(_operand(a), _operand(b), sizes)
    return result


class Linear(torch.nn.Linear):  # type: ignore[misc, unused-ignore]
    """`torch.nn.Linear`, multiplied by anygemm."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def patch(model: Model) -> Model:
    """Switches each `torch.nn.Linear` of the model to anygemm in place, and returns the model.

    Parameters, hooks and the state dictionary stay as they are. A subclass keeps its own behaviour.
    """
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.__class__ = Linear
    return model


def _operand(tensor: Tensor) -> Tensor:
    """The tensor as autocast wants it. A custom operator would drop its tangent without a word, so that is refused."""
    if unpack_dual(tensor).tangent is not None:
        raise NotImplementedError("anygemm has no forward-mode gradients: use backward, or PyTorch's own product")
    kind = tensor.device.type
    if (
        tensor.is_floating_point()
        and tensor.dtype != torch.float64
        and kind != "meta"
        and torch.is_autocast_enabled(kind)
    ):
        return tensor.to(torch.get_autocast_dtype(kind))
    return tensor


def _require_floats(first: Tensor, *others: Tensor | None) -> None:
    for other in others:
        if other is not None and other.dtype != first.dtype:
            raise RuntimeError(f"the tensors hold {first.dtype} and {other.dtype}, but must have one type")
    if not (first.is_floating_point() or first.is_complex()) or first.dtype.itemsize == 1:
        raise RuntimeError(f"anygemm.torch cannot multiply {first.dtype}, whose product is wider: use anygemm.matmul")


def _precision(tensor: Tensor) -> str | None:
    if tensor.dtype != torch.float32 or not tensor.is_cuda:
        return None
    settings = torch.backends.cuda.matmul
    # Since 2.9, reading the older switch is an error if the newer one has been set.
    allows = settings.fp32_precision == "tf32" if hasattr(settings, "fp32_precision") else settings.allow_tf32
    return "tf32" if allows else None


def _multiply(a: Tensor, b: Tensor) -> Any:
    _require_floats(a, b)
    return multiply(a, b, precision=_precision(a))


def _multiply_linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    _require_floats(input, weight, bias)
    if bias is None:
        return multiply(input, weight.mT, precision=_precision(input))
    return multiply(input, weight.mT, precision=_precision(input), epilogue="acc + bias", bias=bias)


def _multiply_groups(a: Tensor, b: Tensor, sizes: Tensor) -> Any:
    _require_floats(a, b)
    return multiply(a, Groups(b, sizes), precision=_precision(a))


def _fake(a: Tensor, b: Tensor) -> Tensor:
    _require_floats(a, b)
    return a.new_empty(torch.matmul(a, b).shape)


def _fake_linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    _require_floats(input, bias)
    return _fake(input, weight.mT)


def _fake_groups(a: Tensor, b: Tensor, sizes: Tensor) -> Tensor:
    _require_floats(a, b)
    return a.new_empty((*sizes.shape, a.shape[0], b.shape[-1]) if b.ndim == 2 else (a.shape[0], b.shape[-1]))


def _summed(left: Tensor, right: Tensor, shape: Sequence[int]) -> Any:
    """`left` times `right`, summed over the batch axes along which a matrix of that `shape` was broadcast."""
    if len(shape) == 2:
        # The batch becomes part of K.
        left, right = left.movedim(-2, 0).flatten(1), right.flatten(0, -2)
    return torch.ops.anygemm.matmul(left, right).sum_to_size(*shape)


def _backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    (a, b), (for_a, for_b) = context.saved_tensors, context.needs_input_grad
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    gradient = gradient.unsqueeze(-1) if b.ndim == 1 else gradient
    gradient = gradient.unsqueeze(-2) if a.ndim == 1 else gradient
    return (
        _summed(gradient, right.mH, left.shape).reshape(a.shape) if for_a else None,
        _summed(left.mH, gradient, right.shape).reshape(b.shape) if for_b else None,
    )


def _backward_linear(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    (input, weight, bias), (for_input, for_weight, for_bias) = context.saved_tensors, context.needs_input_grad
    rows, tokens = torch.atleast_2d(gradient, input)  # type: ignore[no-untyped-call, unused-ignore]
    return (
        torch.ops.anygemm.matmul(gradient, weight.conj()) if for_input else None,
        _summed(rows.mT, tokens.conj(), weight.shape) if for_weight else None,
        gradient.sum_to_size(bias.shape) if for_bias else None,
    )


def _backward_groups(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    (a, b, sizes), (for_a, for_b, _) = context.saved_tensors, context.needs_input_grad
    grouped, of_a = torch.ops.anygemm.grouped_matmul, None
    if for_a:
        of_a = grouped(b.conj(), gradient.mT, sizes).mT if b.ndim == 2 else grouped(gradient, b.mH, sizes)
    return of_a, grouped(a.mH, gradient, sizes) if for_b else None, None


def _save(ctx: Any, inputs: tuple[Tensor | None, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


_OPERATORS = torch.library.Library("anygemm", "DEF")  # type: ignore[no-untyped-call, unused-ignore]
_DEFINITIONS: list[tuple[str, str, Any, Any, Any]] = [
    ("matmul", "Tensor a, Tensor b", _multiply, _fake, _backward),
    ("linear", "Tensor input, Tensor weight, Tensor? bias", _multiply_linear, _fake_linear, _backward_linear),
    ("grouped_matmul", "Tensor a, Tensor b, Tensor sizes", _multiply_groups, _fake_groups, _backward_groups),
]
for _name, _arguments, _real, _shape, _gradients in _DEFINITIONS:
    _qualified = f"anygemm::{_name}"
    torch.library.define(_qualified, f"({_arguments}) -> Tensor", lib=_OPERATORS, tags=[torch.Tag.pt2_compliant_tag])
    torch.library.impl(_qualified, ["cpu", "cuda"], _real, lib=_OPERATORS)
    torch.library.register_fake(_qualified, _shape, lib=_OPERATORS)
    torch.library.register_autograd(_qualified, _gradients, setup_context=_save, lib=_OPERATORS)
