"""One product, and its launch once its shapes and types are those that the native part takes."""

from dataclasses import dataclass
from typing import Any

from ._core import Array, Formula, multiply
from ._libraries import LIBRARIES, Library
from ._operands import Weights


@dataclass(slots=True)
class Call:
    a: Any
    b: Any
    # The array whose library, device and stream the result takes.
    home: Any
    out: Any = None
    dtype: str | None = None
    device: str | None = None
    precision: str | None = None
    triangle: str | None = None
    formula: Formula | None = None
    # The arrays and the numbers that the formula names, and the tables that `multiply` takes.
    arrays: dict[str, Any] | None = None
    numbers: dict[str, complex] | None = None
    tables: dict[str, Any] | None = None


def lent(name: str, array: Any, library: Library, stream: int, device: str | None) -> Any:
    """An operand for the `stream` of the home's `library`. One on the host is sent to any `device`."""
    if isinstance(array, Weights):
        result: Any = array._packed
    else:
        own = LIBRARIES[type(array)]
        result = own.lend(array) if own is library else own.lend_to(array, stream)
    if device is None or result.device == device:
        return result
    if result.device != "cpu" or not isinstance(result, Array):
        raise ValueError(f"{name} is on {result.device}, but the product is on {device}: move it there")
    return result.to(device, stream)


def launch(call: Call) -> Any:
    home, out, device = call.home, call.out, call.device
    library = LIBRARIES[type(home)]
    stream = library.stream(home)
    a, b = lent("a", call.a, library, stream, device), lent("b", call.b, library, stream, device)
    values = tables = None
    if call.formula:
        values = {name: lent(name, array, library, stream, device) for name, array in (call.arrays or {}).items()}
        values.update(call.numbers or {})
    if call.tables:
        tables = {name: lent(name, table, library, stream, a.device) for name, table in call.tables.items()}

    destination = library.allocator(home) if out is None else lent("out", out, library, stream, None)
    place = destination.device if isinstance(destination, Array) else device and library.lend(home).device
    is_sent = device is not None and place != device
    dtype = destination.dtype if is_sent and isinstance(destination, Array) else call.dtype
    result = multiply(
        a,
        b,
        None if is_sent else destination,
        stream,
        dtype,
        call.precision,
        call.formula,
        values,
        tables,
        call.triangle,
    )
    if is_sent:
        result = result.to(place, stream)
        if isinstance(destination, Array):
            require_shape(destination.shape, result.shape)
            result.copy_into(destination, stream)
    if out is not None:
        return out
    return library.take(result, home, stream) if is_sent or destination is None else result


def require_shape(out: tuple[int, ...], result: tuple[int, ...]) -> None:
    if tuple(out) != tuple(result):
        raise ValueError(f"the result has the shape {tuple(result)}, but out has {tuple(out)}")
