"""Brings whatever a caller gives into the forms that the extension module takes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knok_run import _native
from knok_run.errors import InputError, UnsupportedError


class Port(NamedTuple):
    """An input or an output."""

    name: str
    dtype: str
    """NumPy's name of the element type, or `str`."""
    shape: list[int | str]
    """A size is a number, or the name or formula of a symbolic one."""
    is_sequence: bool
    is_optional: bool
    has_any_rank: bool


def dtype_named(name: str) -> np.dtype[Any]:
    try:
        return np.dtype(name)
    except TypeError:
        pass
    try:
        import ml_dtypes
    except ImportError:
        raise UnsupportedError(f"NumPy has no {name}: install ml_dtypes") from None
    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


def contiguous(value: Any) -> NDArray[Any]:
    """With no copy, if its memory is a C-contiguous array in this machine's byte order."""
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
        try:
            value = np.from_dlpack(value)
        except (BufferError, RuntimeError):
            # DLPack has fewer types and devices than the object's own conversion may have.
            value = np.asarray(value)
    array = np.asarray(value)
    return np.asarray(array, dtype=array.dtype.newbyteorder("="), order="C")


def _of_numbers(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Python's numbers have no type of their own, and so take the input's if they fit it."""
    given = np.asarray(value)
    if given.dtype.kind not in "biufc":
        raise ValueError("its items are not all numbers")
    with np.errstate(over="raise", invalid="raise"):
        array = np.asarray(value, dtype)
    if dtype.kind in "biu" and not np.array_equal(array, given):
        raise ValueError(f"its numbers do not fit {dtype}")
    return array


def _strings(value: Any) -> tuple[tuple[int, ...], list[str]]:
    array = np.asarray(value, dtype=object)
    strings = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
    if not all(isinstance(item, str) for item in strings):
        raise ValueError("its items are not all strings")
    return array.shape, strings


def _tensor(value: Any, dtype: str) -> NDArray[Any]:
    if type(value) in (list, tuple, bool, int, float, complex):
        return _of_numbers(value, dtype_named(dtype))
    array = contiguous(value)
    if array.dtype.kind in "OSUMm":
        raise ValueError(f"it holds {array.dtype}")
    return array


def plain(value: Any, described: tuple[Any, ...]) -> Any:
    """An array, a list of them, the shape and items of strings, a device's value, or nothing."""
    port, value = Port(*described), getattr(value, "_held", value)
    try:
        if value is None and not port.is_optional:
            raise ValueError("got None")
        if value is None or isinstance(value, _native.DeviceValue):
            return value
        if port.dtype == "str":
            return _strings(value)
        if port.is_sequence:
            return [_tensor(getattr(item, "_held", item), port.dtype) for item in value]
        return _tensor(value, port.dtype)
    except (ArithmeticError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f'input "{port.name}": expected {port.dtype}, but {error}') from None
