"""Brings A and B to a pair of types that multiply, as NumPy promotes them."""

from dataclasses import replace
from typing import Any

from ._call import Call, launch
from ._integers import multiply_wide
from ._libraries import LIBRARIES, library_of
from ._operands import Weights

# The bytes of each type's real part. A float holds every value of a type with fewer.
FLOATS = {"float8_e4m3fn": 1, "float8_e5m2": 1, "bfloat16": 2, "float16": 2, "float32": 4, "float64": 8}
COMPLEX = {"complex64": 4, "complex128": 8}
INTEGERS = {"bool": 1} | {f"{sign}int{8 * size}": size for sign in ("", "u") for size in (1, 2, 4, 8)}
SIZES = FLOATS | COMPLEX | INTEGERS

FP8, BYTES, HALVES = ("float8_e4m3fn", "float8_e5m2"), ("int8", "uint8"), ("bfloat16", "float16")
MIXES = [(FP8, FP8), (BYTES, BYTES), (HALVES, (*FP8, "int8")), ((*FP8, "int8"), HALVES)]
NATIVE = {(name, name) for name in FLOATS | COMPLEX} | {(a, b) for left, right in MIXES for a in left for b in right}
# The types of an epilogue's arrays and of indices that have to be widened.
WIDENED = {"bool": "int8", "int16": "int32", "uint16": "int32"}


def dtype_of(name: str, operand: Any) -> str:
    dtype = LIBRARIES[type(operand)].dtype(operand)
    if dtype not in SIZES:
        raise TypeError(f"{name} holds {dtype}, which anygemm cannot multiply: convert it to float64 or another number")
    return dtype


def converted(array: Any, dtype: str) -> Any:
    library = library_of(array)
    return array if library.dtype(array) == dtype else library.convert(array, dtype)


def common_float(types: tuple[str, str]) -> str:
    """The narrowest float that holds both types, or else the widest."""
    is_complex = any(name in COMPLEX for name in types)
    narrow = ["complex64"] if is_complex else ["bfloat16"] * ("bfloat16" in types) + ["float16", "float32"]
    for candidate in narrow:
        same = (candidate, "float32") if is_complex else (candidate,)
        if all(name in same or SIZES[name] < SIZES[candidate] for name in types):
            return candidate
    return "complex128" if is_complex else "float64"


def multiply(call: Call) -> Any:
    if isinstance(call.a, Weights) or isinstance(call.b, Weights):
        return launch(call)
    types = dtype_of("a", call.a), dtype_of("b", call.b)
    if types in NATIVE:
        return launch(call)
    if not all(name in INTEGERS for name in types):
        targets = [common_float(types)] * 2
    elif all(SIZES[name] == 1 for name in types):
        targets = [WIDENED.get(name, name) for name in types]
    else:
        return multiply_wide(call)
    return launch(replace(call, a=converted(call.a, targets[0]), b=converted(call.b, targets[1])))
