"""`matmul`: reads the arguments, and sees to the type and the place of the result."""

import functools
import re
from dataclasses import replace
from typing import Any

import numpy as np

from . import _shapes
from ._call import Call
from ._core import Fault, Formula, multiply, resolve_device
from ._libraries import LIBRARIES, NUMPY, as_array, library_of, type_name
from ._operands import Gather, Groups, Weights
from ._types import COMPLEX, INTEGERS, SIZES, WIDENED, converted

# The functions of formulas that tell rows apart, or combine them. `max` of two operands only looks like one.
ACROSS_ROWS = re.compile(r"\b(row_index|(column|matrix)_(sum|max|abs_max)|sum|max|abs_max)\b")
# The types to which a kernel stores a whole number exactly, or reports a fault.
CHECKED = ("int32", "uint32", "int64")


def matmul(
    a: Any,
    b: Any,
    /,
    *,
    out: Any = None,
    out_dtype: Any = None,
    device: object = None,
    precision: str | None = None,
    triangle: str | None = None,
    epilogue: str | None = None,
    **values: Any,
) -> Any:
    """Multiplies as `numpy.matmul` does, where the arrays lie, and returns the same kind of array.

    On a GPU the work goes on the library's current stream, and the call does not wait for it. Floats are promoted as
    in NumPy. Integers are multiplied exactly, and give int32, uint32 or int64.

    Args:
        a, b: Arrays of NumPy, PyTorch, CuPy, JAX or any other library with DLPack; or a `Quantised`, a `Sparse` or a
            `Gather`; `b` may also be `Groups`.
        out: An array that takes the result, and is returned.
        out_dtype: The result's type. A float is rounded to it once.
        device: Where to multiply arrays of the host: "cpu", "cuda[:N]", "opencl[:N]", "level-zero[:N]",
            "vulkan[:N]" or "best". They are copied there, and the result is copied back.
        precision: "tf32" or "tf32x3" lets tensor cores multiply float32 with fewer bits. "native" keeps large products
            of wide floats from being emulated on integers.
        triangle: "lower" or "upper" computes only that triangle. The rest is zeros, or in `out` stays as it is.
            "mirrored" computes the lower one, and stores its conjugate above a real diagonal.
        epilogue: A formula of the product, `acc`, that is stored in its place, such as "gelu(acc + bias)".
        **values: The number or array for each other name in the formula. An array broadcasts to the product's shape.

    Raises:
        ValueError: The shapes, the devices or the formula are wrong.
        TypeError: A type cannot be multiplied or stored.
        Fault: An index or a whole number is out of range. A GPU raises it from a later call, or from `synchronize`.
    """
    library = LIBRARIES.get(type(a))
    if library and type(b) is type(a):
        is_plain = (
            out is None and out_dtype is None and device is None and epilogue is None and not (values or triangle)
        )
        if is_plain and a.dtype is b.dtype and a.dtype in library.floats and 1 < a.ndim < 5 and 1 < b.ndim < 5:
            # The usual call would pass through all the steps below unchanged.
            return multiply(library.lend(a), library.lend(b), library.allocator(a), library.stream(a), None, precision)
        call = Call(a, b, a)
    else:
        call = with_operands(a, b)
    if device is not None:
        call.device = resolve_device(str(device))
    call.precision, call.triangle = precision, None if triangle is None else str(triangle).strip().lower()
    if epilogue is not None or values:
        add_epilogue(call, epilogue, values)
    if out is None and out_dtype is None:
        return _shapes.multiply(call)
    return into(call, out, None if out_dtype is None else type_name(out_dtype))


def with_operands(a: Any, b: Any) -> Call:
    tables: dict[str, Any] = {}
    if isinstance(b, Groups):
        if (b.sizes is None) == (b.ends is None):
            raise TypeError("Groups takes either sizes or ends")
        tables["sizes" if b.ends is None else "ends"] = b.sizes if b.ends is None else b.ends
        b = b.operand
    a, b = ungathered("a", a, "rows", tables), ungathered("b", b, "columns", tables)
    dense = [operand for operand in (a, b) if not isinstance(operand, Weights)]
    home = max(dense, key=lambda array: library_of(array) is not NUMPY, default=np.empty(0))
    device = next((operand.device for operand in (a, b) if isinstance(operand, Weights)), None)
    return Call(a, b, home, device=device, tables={name: as_indices(name, table) for name, table in tables.items()})


def ungathered(name: str, operand: Any, lines: str, tables: dict[str, Any]) -> Any:
    """The array or the weights of an operand. Its indices go into `tables`."""
    if isinstance(operand, Gather):
        chosen = {axis: table for axis in ("rows", "columns", "batch") if (table := getattr(operand, axis)) is not None}
        if chosen.keys() - {lines, "batch"}:
            raise ValueError(f"{name} is gathered along K, but only its {lines} and its batch can be: index it first")
        tables.update({f"{name}.{axis}": table for axis, table in chosen.items()})
        operand = operand.operand
    if isinstance(operand, (Gather, Groups)):
        raise TypeError(f"{name} has a {type(operand).__name__} too many: write Gather(a), or Groups(Gather(b))")
    operand = operand if isinstance(operand, Weights) else as_array(operand, name)
    if operand.ndim < 2 and f"{name}.{lines}" in tables:
        raise ValueError(f"{name} has the shape {tuple(operand.shape)}, so it has no {lines} to gather: index it first")
    return operand


def as_indices(name: str, table: Any) -> Any:
    table = as_array(table, name)
    dtype = library_of(table).dtype(table)
    if (dtype not in INTEGERS or dtype == "bool") and all(table.shape):
        raise TypeError(f"{name} holds {dtype}, but must hold integers")
    return table if dtype in CHECKED else converted(table, "int64")


@functools.lru_cache(maxsize=256)
def parsed(text: str) -> tuple[Formula, frozenset[str]]:
    formula = Formula(text, not ACROSS_ROWS.search(text))
    return formula, frozenset(formula.names)


def add_epilogue(call: Call, epilogue: str | None, values: dict[str, Any]) -> None:
    call.formula, names = (None, frozenset()) if epilogue is None else parsed(epilogue)
    call.arrays, call.numbers = {}, {}
    for name, value in values.items():
        if name not in names:
            raise TypeError(f"matmul() got {name}=, but no epilogue uses it: put it in the formula, or leave it out")
        if isinstance(value, (int, float, complex, np.number, np.bool_)):
            call.numbers[name] = value.item() if isinstance(value, np.generic) else value
            continue
        array = as_array(value, name)
        dtype = library_of(array).dtype(array)
        call.arrays[name] = converted(array, WIDENED[dtype]) if dtype in WIDENED else array


def into(call: Call, out: Any, dtype: str | None) -> Any:
    """Multiplies into `out`, or into a new array of `dtype`."""
    is_direct = True
    if out is not None:
        if type(as_array(out, "out")) is not type(out) and not isinstance(out, np.ndarray):
            raise TypeError(f"out is a {type(out).__name__}, but must be an array of NumPy, PyTorch or CuPy")
        target = as_array(out, "out")
        own, is_direct = library_of(target).dtype(target), library_of(target).begin_writing(target)
        if dtype not in (None, own):
            raise TypeError(f"out holds {own}, but out_dtype is {dtype}: leave out_dtype out")
        dtype = own
    if dtype not in SIZES:
        raise TypeError(f"the result cannot be {dtype}: choose one of {', '.join(SIZES)}")
    if not call.formula:
        require_kind(call, dtype)
    if dtype in INTEGERS and dtype not in CHECKED and not (call.formula and dtype in ("int8", "uint8")):
        result = narrowed(_shapes.multiply(replace(call, dtype="int64" if call.formula else None)), dtype)
    elif out is not None and is_direct and not (call.triangle and call.device):
        _shapes.multiply(replace(call, out=target))
        return out
    else:
        result = _shapes.multiply(replace(call, dtype=dtype))
    return result if out is None else _shapes.assigned(out, result, call.triangle)


def require_kind(call: Call, dtype: str) -> None:
    """Checks that a plain product keeps its fractions and its imaginary parts in `dtype`."""
    for operand in (call.a, call.b):
        own = (operand._dtype or "float32") if isinstance(operand, Weights) else library_of(operand).dtype(operand)
        if (dtype in INTEGERS and own not in INTEGERS) or (own in COMPLEX and dtype not in COMPLEX):
            raise TypeError(f"a product of {own} cannot be stored as {dtype}: convert it in an epilogue")


def narrowed(result: Any, dtype: str) -> Any:
    """Converts integers to an integer type that kernels do not check."""
    bits = 1 if dtype == "bool" else 8 * SIZES[dtype]
    least, most = (-(1 << bits - 1), (1 << bits - 1) - 1) if dtype.startswith("int") else (0, (1 << bits) - 1)
    for value in (int(result.min()), int(result.max())) if all(result.shape) else ():
        if not least <= value <= most:
            raise Fault(f"the result holds {value}, which {dtype} cannot: choose a wider type")
    return result.astype(dtype) if isinstance(result, np.generic) else converted(result, dtype)
