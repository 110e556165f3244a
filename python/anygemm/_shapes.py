"""Brings the shapes of `numpy.matmul` to matrices with at most two batch axes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from . import _types
from ._call import Call, require_shape
from ._libraries import Shape, library_of
from ._operands import Weights

MAX_AXES = 4


def reshaped(array: Any, shape: Shape) -> Any:
    return array if tuple(array.shape) == shape else library_of(array).reshape(array, shape)


def transposed(call: Call) -> Call:
    """A matrix times a vector as that vector times the transpose, so that a formula's rows run along the result."""
    tables = call.tables or {}
    if tables.keys() - {"a.rows", "a.batch"}:
        raise ValueError("b is a vector, so under an epilogue it has neither a gather nor groups: make it a matrix")
    matrix = call.a.T if isinstance(call.a, Weights) else library_of(call.a).xp.swapaxes(call.a, -1, -2)
    if matrix.shape[-2] != call.b.shape[0]:
        raise ValueError(f"a is {tuple(call.a.shape)}, but the vector b has {call.b.shape[0]} elements")
    renamed = {{"a.rows": "b.columns", "a.batch": "b.batch"}[name]: table for name, table in tables.items()}
    return replace(call, a=call.b, b=matrix, tables=renamed)


def with_vectors(call: Call) -> Any:
    """Makes a vector A one row and a vector B one column, and takes those axes out of the result again."""
    is_row, is_column = call.a.ndim == 1, call.b.ndim == 1
    if is_column and not is_row and call.formula:
        return with_vectors(transposed(call))

    def expanded(array: Any) -> Any:
        array = array[..., None] if is_column else array
        return array[..., None, :] if is_row and array.ndim else array

    a, b = call.a[None, :] if is_row else call.a, call.b[:, None] if is_column else call.b
    arrays = {name: expanded(array) for name, array in (call.arrays or {}).items()}
    result = multiply(replace(call, a=a, b=b, arrays=arrays, out=None if call.out is None else expanded(call.out)))
    if call.out is not None:
        return call.out
    *batch, rows, columns = result.shape
    return library_of(result).reshape_result(result, (*batch, *[rows] * (not is_row), *[columns] * (not is_column)))


def with_batches(call: Call) -> Any:
    """Merges the batch axes into two runs. An array that is broadcast along only part of a run is copied."""
    operands = [call.a, call.b, *(call.arrays or {}).values()]
    if call.tables or any(isinstance(operand, Weights) and operand.ndim > 2 for operand in operands):
        raise ValueError(
            f"a is {tuple(call.a.shape)} and b is {tuple(call.b.shape)}, but only dense operands without gathers or "
            f"groups may have over {MAX_AXES} axes"
        )
    batches = [tuple(operand.shape[:-2]) for operand in operands]
    try:
        batch = np.broadcast_shapes(*batches)
    except ValueError:
        raise ValueError(f"the batch axes {' and '.join(map(str, batches))} do not broadcast") from None

    def runs(own: Shape, split: int) -> list[Shape]:
        """The two runs of an array's batch, each with the whole batch's sizes unless it only repeats the array."""
        own = (1,) * (len(batch) - len(own)) + own
        return [own[run] if set(own[run]) <= {1} else batch[run] for run in (slice(split), slice(split, None))]

    def elements(split: int) -> int:
        return sum(math.prod(sum(runs(own, split), operand.shape[-2:])) for own, operand in zip(batches, operands))

    def merged(array: Any) -> Any:
        if array.ndim <= 2:
            return array
        (outer, inner), matrix = runs(tuple(array.shape[:-2]), split), tuple(array.shape[-2:])
        whole = library_of(array).xp.broadcast_to(array, outer + inner + matrix)
        return reshaped(whole, (math.prod(outer), math.prod(inner), *matrix))

    split = min(range(len(batch)), key=elements)
    arrays = {name: merged(array) for name, array in (call.arrays or {}).items()}
    dtype = call.dtype if call.out is None else library_of(call.out).dtype(call.out)
    result = _types.multiply(replace(call, a=merged(call.a), b=merged(call.b), arrays=arrays, out=None, dtype=dtype))
    if result.ndim > 2:
        result = library_of(result).reshape_result(result, (*batch, *result.shape[-2:]))
    return result if call.out is None else assigned(call.out, result, call.triangle)


def assigned(out: Any, result: Any, triangle: str | None) -> Any:
    require_shape(out.shape, result.shape)
    indices = {"lower": np.tril_indices, "upper": np.triu_indices}.get(triangle or "")
    places = (..., *indices(out.shape[-2], 0, out.shape[-1])) if indices else ...
    if library_of(out) is not library_of(result):
        result = library_of(out).xp.asarray(result)
    out[places] = result[places] if indices else result
    return out


def multiply(call: Call) -> Any:
    left, right = call.a.ndim, call.b.ndim
    if left < 2 or right < 2:
        if not left or not right:
            raise ValueError(
                f"{'b' if left else 'a'} has no axes, but must be a vector or a matrix: use * for a number"
            )
        if call.triangle is not None:
            raise ValueError(f"{'a' if left < 2 else 'b'} is a vector, so the product has no triangle")
        return with_vectors(call)
    if left > MAX_AXES or right > MAX_AXES:
        return with_batches(call)
    if call.out is not None and call.out.ndim not in (2, max(left, right)) and not call.tables:
        raise ValueError(f"out has the shape {tuple(call.out.shape)}, which the product does not have")
    return _types.multiply(call)
