"""The operands beside plain arrays: quantised and sparse weights, gathers and groups."""

import copy
import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar

from ._core import Array, Packed, resolve_device
from ._libraries import NUMPY, as_array, library_of, type_name

Self = TypeVar("Self", bound="Weights")


class Weights:
    """A matrix, or a batch of them, that stays packed on its device."""

    def __init__(self, packed: Packed, dtype: str | None = None) -> None:
        self._packed, self._dtype = packed, dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense matrix."""
        return self._packed.shape

    @property
    def ndim(self) -> int:
        """The number of its axes."""
        return len(self.shape)

    @property
    def device(self) -> str:
        """The name of the device that holds it."""
        return self._packed.device

    @property
    def T(self: Self) -> Self:
        """The transpose of each matrix. Nothing is copied."""
        turned = copy.copy(self)
        turned._packed = self._packed.transposed()
        return turned

    mT = T

    def _expand(self, dtype: str, like: Any) -> Any:
        like = as_array([] if like is None else like, "like")
        library = library_of(like)
        place, stream = "cpu" if library is NUMPY else library.lend(like).device, library.stream(like)
        dense = self._packed.expand(dtype, stream)
        array = library.take(dense if place == dense.device else dense.to(place, stream), like, stream)
        return array.swapaxes(-1, -2) if self._packed.is_transposed else array

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, device={self.device!r})"


def packed(dense: Any, device: object, pack: Callable[[Array, int], Packed]) -> tuple[Packed, str]:
    """What `pack` makes of an array on `device`, or where it lies; and the array's type."""
    dense = as_array(dense, "the matrix")
    lent, stream = library_of(dense).lend(dense), library_of(dense).stream(dense)
    place = lent.device if device is None else resolve_device(str(device))
    return pack(lent if place == lent.device else lent.to(place, stream), stream), lent.dtype


class Quantised(Weights):
    """An [N, K] matrix of 2- to 8-bit weights. `matmul(x, w.T)` multiplies it with bfloat16, float16 or float32."""

    @classmethod
    def quantise(cls, weights: Any, format: str, *, device: object = None) -> "Quantised":
        """Rounds bfloat16, float16 or float32 weights to "int4", "int8", "q8_0", "mxfp4" or "fp8_block"."""
        return cls(packed(weights, device, lambda dense, stream: Packed.quantise(dense, format, stream))[0])

    @classmethod
    def from_gguf(cls, blocks: Any, format: str, shape: Sequence[int], *, device: object = "cpu") -> "Quantised":
        """Takes the bytes of a GGUF tensor, in a format such as "q4_k", whose weights have that shape."""
        return cls(Packed.from_gguf(memoryview(blocks).tobytes(), format, shape, resolve_device(str(device))))

    @classmethod
    def load(cls, path: str | os.PathLike[str], layer: str, *, device: object = "cpu") -> "Quantised":
        """Reads a tensor of a GGUF file, or the layer with that prefix of a safetensors checkpoint, such as GPTQ's."""
        return cls(Packed.load(path, layer, resolve_device(str(device))))

    @property
    def nbytes(self) -> int:
        """The bytes that it takes on its device."""
        return self._packed.nbytes or 0

    def dequantise(self, dtype: Any = "float32", *, like: Any = None) -> Any:
        """The weights as a NumPy array, or as an array of the kind and on the device of `like`."""
        return self._expand(type_name(dtype), like)


class Sparse(Weights):
    """A bfloat16, float16 or int8 matrix with at most two non-zeros in each four of a row. Pass it as A, or `T` as B."""

    @classmethod
    def compress(cls, weights: Any, *, device: object = None) -> "Sparse":
        """Compresses a matrix that is 2:4 sparse already. Any other is an error."""
        return cls(*packed(weights, device, lambda dense, stream: Packed.sparse(dense, False, stream)))

    @classmethod
    def prune(cls, weights: Any, *, device: object = None) -> "Sparse":
        """Keeps the two largest of each four elements, and drops the others."""
        return cls(*packed(weights, device, lambda dense, stream: Packed.sparse(dense, True, stream)))

    def decompress(self, *, like: Any = None) -> Any:
        """The matrix as a NumPy array, or as an array of the kind and on the device of `like`."""
        return self._expand(str(self._dtype), like)


@dataclass(frozen=True, eq=False)
class Gather:
    """The part of an operand that indices choose, without a copy: `rows` of A, `columns` of B, or matrices of either
    one's `batch`. An index that is negative or too large is a `Fault`."""

    operand: Any
    _: KW_ONLY
    rows: Any = None
    columns: Any = None
    batch: Any = None


@dataclass(frozen=True, eq=False)
class Groups:
    """The B of a grouped product, with the `sizes` of the groups or with their running sums as `ends`.

    A B of [G, K, N] multiplies the first `sizes[0]` rows of A by its first matrix, and so on. A B of [K, N] is divided
    along K instead, and the result has a matrix for each group.
    """

    operand: Any
    sizes: Any = None
    _: KW_ONLY
    ends: Any = None
