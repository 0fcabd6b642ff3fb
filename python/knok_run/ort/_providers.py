"""Execution providers, as backends."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from knok_run._options import devices
from knok_run.errors import OptionError
from knok_run.ort._options import warn_ignored

CPU = "CPUExecutionProvider"
BACKENDS = {
    "CUDAExecutionProvider": "cuda",
    "MetalExecutionProvider": "metal-spirv",
    "VulkanExecutionProvider": "vulkan-spirv",
    CPU: "llvm-cpu",
}

# These steer ONNX Runtime's own memory, and no result.
HARMLESS_OPTIONS = {"arena_extend_strategy", "enable_cpu_mem_arena", "gpu_mem_limit", "use_arena"}

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


def get_all_providers() -> list[str]:
    """The providers that knok-run has."""
    return list(BACKENDS)


@functools.cache
def _real_backends() -> frozenset[str]:
    return frozenset(own.backend for own in devices() if not own.unusable and not own.is_software)


def get_available_providers() -> list[str]:
    """Those that have a real device here."""
    return [name for name, backend in BACKENDS.items() if backend in _real_backends()]


def get_device() -> str:
    """`GPU` if CUDA has a device, and otherwise `CPU`."""
    return "GPU" if "cuda" in _real_backends() else "CPU"


def chosen(
    providers: Providers | None, options: Sequence[Mapping[str, Any]] | None
) -> tuple[str, dict[str, Any]]:
    """The first provider that is available, or else the CPU's, and the options that it follows."""
    if isinstance(providers, str) or (options and len(options) != len(providers or [])):
        raise OptionError("providers must be a list, with as many provider_options if any")
    for position, provider in enumerate(providers or []):
        name, own = (
            (provider, options[position] if options else {})
            if isinstance(provider, str)
            else provider
        )
        if name != CPU and (name not in BACKENDS or name not in get_available_providers()):
            warn_ignored(f"the provider {name!r}, which is not available", 3)
            continue
        for key in sorted(set(own) - HARMLESS_OPTIONS - {"device_id"}):
            warn_ignored(f"the option {key!r} of {name}", 3)
        return name, {key: own[key] for key in own if key == "device_id" and name != CPU}
    return CPU, {}
