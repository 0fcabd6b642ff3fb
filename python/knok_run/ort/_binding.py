"""Values, and the binding of inputs and outputs."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knok_run import _native
from knok_run._values import contiguous, dtype_named
from knok_run.errors import InputError, UnsupportedError

# NumPy's names of ONNX's element types, from code 1 on.
DTYPES = (
    "float32 uint8 int8 uint16 int16 int32 int64 str bool float16 float64 uint32 uint64 complex64 "
    "complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 "
    "float4_e2m1fn float8_e8m0fnu uint2 int2 float6_e2m3fn float6_e3m2fn"
).split()


def type_string(dtype: str) -> str:
    """Such as `tensor(float)`."""
    names = {
        "float32": "float",
        "float64": "double",
        "str": "string",
        "float4_e2m1fn": "float4e2m1",
        "float8_e8m0fnu": "float8e8m0",
    }
    names |= {"float6_e2m3fn": "float6e2m3", "float6_e3m2fn": "float6e3m2"}
    return f"tensor({names.get(dtype, dtype.replace('_', ''))})"


def _dtype(element_type: Any) -> np.dtype[Any]:
    is_code = isinstance(element_type, int)
    return dtype_named(DTYPES[element_type - 1]) if is_code else np.dtype(element_type)


def _require_host(device_type: str) -> None:
    if device_type != "cpu":
        raise UnsupportedError(
            f"only a call's output can be on {device_type!r}: use 'cpu', which each call copies"
        )


def _at_address(element_type: Any, shape: Sequence[int], address: int) -> NDArray[Any]:
    dtype = _dtype(element_type)
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


class OrtValue:
    """An array on the host, or an output that stays on a GPU and enters a call with no copy."""

    def __init__(self, held: Any, device_type: str = "cpu") -> None:
        self._held, self._device_type = held, device_type

    @classmethod
    def ortvalue_from_numpy(
        cls, array: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """It shares the memory of a contiguous array."""
        _require_host(device_type)
        return cls(contiguous(array))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """Zeros. The type is NumPy's, or ONNX's code."""
        return cls.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any) -> "OrtValue":
        """It shares the memory of a contiguous tensor on the host."""
        return cls(contiguous(data))

    def numpy(self) -> NDArray[Any]:
        """The array itself, or a copy from a GPU."""
        if not self.is_tensor():
            raise InputError("the value is no tensor")
        is_on_device = isinstance(self._held, _native.DeviceValue)
        return np.asarray(self._held.numpy() if is_on_device else self._held)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return np.empty(0).__dlpack_device__()

    def shape(self) -> list[int]:
        """The size of each axis."""
        return list(self._held.shape)

    def _dtype_name(self) -> str:
        name = str(self._held.dtype)
        return name if name in DTYPES else "str"

    def data_type(self) -> str:
        """Such as `tensor(float)`."""
        return type_string(self._dtype_name())

    def element_type(self) -> int:
        """ONNX's code of it."""
        return DTYPES.index(self._dtype_name()) + 1

    def tensor_size_in_bytes(self) -> int:
        """The bytes of its elements."""
        return math.prod(self.shape()) * _dtype(self.element_type()).itemsize

    def device_name(self) -> str:
        """`cpu`, or the device type that the output was bound to."""
        return self._device_type

    def data_ptr(self) -> int:
        """The address of an array on the host."""
        _require_host(self._device_type)
        return int(self.numpy().ctypes.data)

    def has_value(self) -> bool:
        """False for an optional that holds nothing."""
        return self._held is not None

    def is_tensor(self) -> bool:
        """Whether it is a tensor of numbers or strings."""
        return isinstance(self._held, np.ndarray | _native.DeviceValue)

    def is_tensor_sequence(self) -> bool:
        """Whether it is a sequence."""
        return isinstance(self._held, list)

    def is_sparse_tensor(self) -> bool:
        """It never is."""
        return False

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        """Overwrites the elements with as many of the same type."""
        _require_host(self._device_type)
        self._overwrite(np.asarray(data), "the new value")

    def _overwrite(self, new: NDArray[Any], what: str) -> None:
        own = self.numpy()
        if (new.dtype, new.shape) != (own.dtype, own.shape):
            raise InputError(
                f"{what} is {new.dtype}{list(new.shape)}, and its buffer {own.dtype}{self.shape()}"
            )
        own[...] = new


class IOBinding:
    """The inputs and outputs of `InferenceSession.run_with_iobinding`."""

    def __init__(self, session: Any) -> None:
        self._inputs: dict[str, Any] = {}
        # For each output: the buffer to fill, or the device type to leave it on.
        self._places: dict[str, OrtValue | str] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        """Each call reads the array as it is then."""
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Each call reads the value as it is then."""
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Each call reads the host's memory at this address."""
        _require_host(device_type)
        self._inputs[name] = _at_address(element_type, shape, buffer_ptr)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Each call leaves the output on a device, or writes it to an address on the host."""
        if buffer_ptr is None:
            self._places[name] = device_type
            return
        _require_host(device_type)
        if element_type is None or shape is None:
            raise InputError("an output's buffer needs an element_type and a shape")
        self._places[name] = OrtValue(_at_address(element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Each call writes the output into this value."""
        _require_host(ortvalue.device_name())
        self._places[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """Those of the last call, in the order in which they were bound."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        """`get_outputs` as new arrays."""
        return [np.array(own.numpy()) if own.is_tensor() else own._held for own in self._results]

    def clear_binding_inputs(self) -> None:
        """Forgets the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forgets the outputs."""
        self._places, self._results = {}, []

    def synchronize_inputs(self) -> None:
        """A call is synchronous, so there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def _kept_on_device(self) -> list[str]:
        return [
            name
            for name, place in self._places.items()
            if isinstance(place, str) and place != "cpu"
        ]

    def _receive(self, outputs: dict[str, Any]) -> None:
        self._results = []
        for name, place in self._places.items():
            if name not in outputs:
                raise InputError(f'there is no output "{name}"')
            if isinstance(place, OrtValue):
                place._overwrite(outputs[name], f'the output "{name}"')
            self._results.append(
                OrtValue(outputs[name], place) if isinstance(place, str) else place
            )
