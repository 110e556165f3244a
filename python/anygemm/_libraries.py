"""What differs among the libraries whose arrays are multiplied: how an array is lent, made and converted.

A type is known by its name in NumPy, such as "float32". No library but NumPy is imported unless its array is passed.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ._core import Array

Shape = tuple[int, ...]
Allocator = Callable[[Shape, str], tuple[Any, Array]]

DLPACK_CPU = 1
# DLPack's numbers for CUDA's legacy default stream, and for no synchronisation.
LEGACY_STREAM, NO_STREAM = 1, -1
FLOATS = ("float16", "float32", "float64", "complex64", "complex128")
# The types that NumPy has only through ml_dtypes, with one of the same size that its DLPack knows.
CARRIERS = {"bfloat16": "float16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8", "float8_e8m0fnu": "uint8"}


class Library:
    """A library that follows the array API standard, such as JAX. Its arrays are never written, and it has no current
    stream, so a result is an `Array` that it takes over when the work has finished."""

    def __init__(self, namespace: Any) -> None:
        self.xp = namespace
        # The types, as the library's own objects, whose product needs no conversion and no check of its range.
        self.floats: set[Any] = set()

    def dtype(self, array: Any) -> str:
        return str(array.dtype).rpartition(".")[2]

    def stream(self, array: Any) -> int:
        """The current CUDA stream of the array's device."""
        return 0

    def lend(self, array: Any) -> Array:
        """Lends an array for use on the current stream, by a copy if its strides cannot be used."""
        return self.lend_to(array, 0)

    def lend_to(self, array: Any, stream: int) -> Array:
        """Lends an array for use on another library's stream."""
        if array.__dlpack_device__()[0] == DLPACK_CPU:
            return Array(array.__dlpack__())
        return Array(array.__dlpack__(stream=stream or LEGACY_STREAM))

    def allocator(self, like: Any) -> Allocator | None:
        """A function that makes an array on the device of `like`, and lends it."""
        return None

    def take(self, result: Array, like: Any, stream: int) -> Any:
        """An array with the elements of `result`, which is on the device of `like`."""
        if allocate := self.allocator(like):
            array, lent = allocate(result.shape, result.dtype)
            result.copy_into(lent, stream)
            return array
        array = self.xp.from_dlpack(result)
        if self.dtype(array) != result.dtype:
            raise TypeError(f"the result is {result.dtype}, which {self.xp.__name__} would narrow: name an out_dtype")
        return array

    def convert(self, array: Any, dtype: str) -> Any:
        return self.xp.astype(array, getattr(self.xp, dtype))

    def reshape(self, array: Any, shape: Shape) -> Any:
        return self.xp.reshape(array, shape)

    def reshape_result(self, array: Any, shape: Shape) -> Any:
        """Reshapes a new, dense array that nothing else refers to."""
        return self.reshape(array, shape)

    def begin_writing(self, array: Any) -> bool:
        """Checks that the array may be written, and tells whether it can be lent for that as it is."""
        raise TypeError(f"out is a {type(array).__name__}, which cannot be written: use the result")


class Bare(Library):
    """Arrays on a GPU that have DLPack and nothing else. They stand here as an `Array`, and so does the result."""

    def __init__(self) -> None:
        self.floats = set()

    @property
    def xp(self) -> Any:
        raise TypeError("a GPU array with only DLPack must have 2 to 4 axes and a type that needs no conversion")

    def lend_to(self, array: Array, stream: int) -> Array:
        return array

    def take(self, result: Array, like: Any, stream: int) -> Array:
        return result


class NumPy(Library):
    def __init__(self, namespace: Any) -> None:
        super().__init__(namespace)
        self.floats = set(map(np.dtype, FLOATS))

    def dtype(self, array: Any) -> str:
        return type_name(array.dtype)

    def is_lendable(self, array: Any) -> bool:
        flags = array.flags
        is_spaced = flags.forc or all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
        return bool(is_spaced and array.dtype.isnative and flags.aligned)

    def lend_to(self, array: Any, stream: int) -> Array:
        # Before 2.1, NumPy lends no array that is read-only.
        if not self.is_lendable(array) or not (array.flags.writeable or HAS_VERSIONED_DLPACK):
            array = array.astype(array.dtype.newbyteorder("="))
        name = self.dtype(array)
        if name in CARRIERS:
            array = array.view(CARRIERS[name])
        return Array(array.__dlpack__(max_version=(1, 0)) if HAS_VERSIONED_DLPACK else array.__dlpack__(), name)

    def allocator(self, like: Any) -> Allocator:
        return self.allocate

    def allocate(self, shape: Shape, dtype: str) -> tuple[Any, Array]:
        array = self.xp.empty(shape, dtype)
        return array, self.lend(array)

    def convert(self, array: Any, dtype: str) -> Any:
        return array.astype(dtype)

    def reshape_result(self, array: Any, shape: Shape) -> Any:
        return array.reshape(shape)[()]

    def begin_writing(self, array: Any) -> bool:
        if not array.flags.writeable:
            raise ValueError("out is read-only")
        return self.is_lendable(array)


class CuPy(NumPy):
    def stream(self, array: Any) -> int:
        return int(self.xp.cuda.get_current_stream(array.device.id).ptr)

    def is_lendable(self, array: Any) -> bool:
        return all(stride >= 0 for stride in array.strides)

    def lend(self, array: Any) -> Array:
        return self.lend_to(array, NO_STREAM)

    def lend_to(self, array: Any, stream: int) -> Array:
        return Library.lend_to(self, array if self.is_lendable(array) else array.copy(), stream)

    def allocator(self, like: Any) -> Allocator:
        return functools.partial(self.allocate_on, like.device)

    def allocate_on(self, device: Any, shape: Shape, dtype: str) -> tuple[Any, Array]:
        with device:
            return self.allocate(shape, dtype)

    def begin_writing(self, array: Any) -> bool:
        return self.is_lendable(array)


class PyTorch(Library):
    def __init__(self, torch: Any) -> None:
        super().__init__(torch)
        self.export = torch.utils.dlpack.to_dlpack
        self.types = {type_name(dtype): dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)}
        self.floats = {self.types[name] for name in ("bfloat16", *FLOATS)}

    def dtype(self, array: Any) -> str:
        return type_name(array.dtype)

    def stream(self, array: Any) -> int:
        # torch.cuda.current_stream builds an object, which takes as long as a launch.
        return int(self.xp._C._cuda_getCurrentRawStream(array.get_device())) if array.is_cuda else 0

    def plain(self, array: Any) -> Any:
        """The tensor with its memory as it reads, which is not so under a lazy conjugation or negation."""
        if array.requires_grad and self.xp.is_grad_enabled():
            raise RuntimeError(
                f"a tensor of the shape {tuple(array.shape)} requires a gradient, which anygemm.matmul would lose: use "
                "anygemm.torch, torch.no_grad() or detach()"
            )
        return array.resolve_conj().resolve_neg() if array.is_conj() or array.is_neg() else array

    def lend(self, array: Any) -> Array:
        return Array(self.export(self.plain(array)))

    def lend_to(self, array: Any, stream: int) -> Array:
        return super().lend_to(self.plain(array).detach(), stream) if array.is_cuda else self.lend(array)

    def allocator(self, like: Any) -> Allocator:
        def allocate(shape: Shape, dtype: str) -> tuple[Any, Array]:
            # PyTorch reads separate sizes much faster than a tuple.
            array = self.xp.empty(*shape or [()], dtype=self.types[dtype], device=like.device)
            return array, Array(self.export(array))

        return allocate

    def convert(self, array: Any, dtype: str) -> Any:
        return self.plain(array).to(self.types[dtype])

    def reshape_result(self, array: Any, shape: Shape) -> Any:
        # Autograd would take the result of `view` for an alias, and forbid changing it in place.
        return self.xp.ops.aten._unsafe_view(array, shape)

    def begin_writing(self, array: Any) -> bool:
        self.xp.autograd.graph.increment_version(array)
        return self.plain(array) is array


HAS_VERSIONED_DLPACK = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
NUMPY = NumPy(np)
# The library of each type of array that has been met.
LIBRARIES: dict[type, Library] = {np.ndarray: NUMPY, Array: Bare()}


@functools.cache
def type_name(dtype: Any) -> str:
    """NumPy's name for a type that is given as NumPy or PyTorch take one."""
    text = str(dtype)
    if text.startswith("torch.") or text in CARRIERS:
        return text.removeprefix("torch.")
    return str(np.dtype(dtype).name)


@functools.cache
def shared(kind: Callable[[Any], Library], namespace: Any) -> Library:
    return kind(namespace)


def as_array(value: Any, name: str) -> Any:
    """The value itself if it is an array of a library, which is then in `LIBRARIES`; or else as one."""
    if type(value) in LIBRARIES:
        return value
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(value, torch.Tensor):
        LIBRARIES[type(value)] = shared(PyTorch, torch)
    elif cupy and isinstance(value, cupy.ndarray):
        LIBRARIES[type(value)] = shared(CuPy, cupy)
    elif np.ma.is_masked(value):
        raise TypeError(f"{name} has masked elements, whose mask would be lost: pass its filled()")
    elif isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    elif hasattr(value, "__array_namespace__"):
        LIBRARIES[type(value)] = shared(Library, value.__array_namespace__())
    elif value.__dlpack_device__()[0] == DLPACK_CPU:
        return np.from_dlpack(value)
    else:
        return Array(value.__dlpack__(stream=LEGACY_STREAM))
    return value


def library_of(array: Any) -> Library:
    return LIBRARIES[type(array)]
