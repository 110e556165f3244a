"""The exact product of integers wider than 8 bits. Each operand is split into digits of base 256, the device multiplies
every pair of digits, and the host adds the products up."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._call import Call, launch
from ._core import Fault
from ._libraries import DLPACK_CPU, NUMPY, library_of

BITS = 8
WORD_DIGITS = 8


def digits(name: str, array: Any) -> list[NDArray[np.int8]]:
    """The digits that the values need, from −128 to 127, and the least significant first."""
    if library_of(array) is not NUMPY:
        if array.__dlpack_device__()[0] != DLPACK_CPU:
            raise TypeError(f"{name} is on a GPU, where integers are multiplied only in 8 bits: convert both operands")
        array = np.from_dlpack(array)
    rest = array.astype(np.uint64 if array.dtype.kind == "u" else np.int64)
    found: list[NDArray[np.int8]] = []
    while not found or rest.any():
        found.append(rest.astype(np.int8))
        rest = (rest >> BITS) + (found[-1] < 0)
    return found


def product(call: Call) -> NDArray[Any]:
    """A·B as int64, or as uint64 if only that holds it."""
    left, right = digits("a", call.a), digits("b", call.b)
    plain = Call(None, None, left[0], dtype="int64", device=call.device, precision=call.precision, tables=call.tables)
    plain.triangle = call.triangle
    carry: Any = 0
    low: Any = 0
    # Whether the digits above the first word are all 0, or all 255.
    is_positive: Any = True
    is_negative: Any = True
    for power in range(max(len(left) + len(right) - 1, WORD_DIGITS)):
        pairs = [(own, right[power - place]) for place, own in enumerate(left) if 0 <= power - place < len(right)]
        total = carry + sum(launch(replace(plain, a=a, b=b)) for a, b in pairs)
        digit, carry = total & 0xFF, total >> BITS
        if power < WORD_DIGITS:
            low = low | digit << BITS * power
        else:
            is_positive, is_negative = is_positive & (digit == 0), is_negative & (digit == 0xFF)
    is_positive, is_negative = is_positive & (carry == 0), is_negative & (carry == -1)
    if np.where(low < 0, is_negative, is_positive).all():
        return np.asarray(low)
    if is_positive.all():
        return np.asarray(low).view(np.uint64)
    raise Fault(
        "the product holds a value beyond 64-bit integers: convert the operands to float64 for a rounded result"
    )


def multiply_wide(call: Call) -> Any:
    sums = product(call)
    if not (call.formula or call.out is not None or call.dtype) and library_of(call.home) is NUMPY:
        return sums
    if sums.dtype == np.uint64:
        raise Fault(f"the product holds {sums.max()}, which only a plain product of NumPy arrays can return")
    # The sums are added to a product of nothing, which gives them the epilogue, the type and the library.
    a, b = np.empty((*sums.shape[:-1], 0), np.int8), np.empty((0, sums.shape[-1]), np.int8)
    return launch(replace(call, a=a, b=b, tables={"addend": sums}))
