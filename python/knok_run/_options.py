"""How a model is compiled, and where it runs."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypedDict

from knok_run import _native

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Options:
    """The keywords that compiling and loading take."""

    backend: str | None = None
    """`llvm-cpu` (the default), `metal-spirv`, `vulkan-spirv`, `cuda`, `vmvx` or `auto`."""
    device: str | None = None
    """Which of the backend's `devices`: its number, or a part of its name."""
    threads: int | None = None
    """The CPU threads of a call. The default is the cores that the process may use."""
    dims: dict[str, int] = field(default_factory=dict)
    """Symbolic sizes to pin."""
    symbolic: bool | None = None
    """True allows only one compile for all sizes, and False compiles for each shape."""
    target: str | None = None
    """The architectures to compile for, such as `x86-64-v3,aarch64`."""
    demote_f64: bool = False
    """Lets a backend that lacks `float64` compute it as `float32`."""
    winograd: bool = True
    """Whether convolutions may take larger weights in order to multiply less."""
    cache_dir: AnyPath | None = None
    """Where compiled programs are kept."""


class Keywords(TypedDict, total=False):
    """Those of `Options` but the backend."""

    device: str | None
    threads: int | None
    dims: dict[str, int]
    symbolic: bool | None
    target: str | None
    demote_f64: bool
    winograd: bool
    cache_dir: AnyPath | None


class Device(NamedTuple):
    """A device that a backend has here, or the lack of one."""

    backend: str
    number: int
    name: str
    is_software: bool
    unusable: str | None
    """Why it cannot be used, if it cannot."""


def devices() -> list[Device]:
    """Every device of every backend. This loads the GPU drivers."""
    return [Device(*found) for found in _native.devices()]


def located(path: AnyPath) -> Path:
    """The absolute path of a file, which `hf:OWNER/REPO[@REVISION][/FILE]` downloads."""
    text = os.fspath(path)
    if text.startswith("hf:") and not os.path.exists(text):
        return _native.fetch(text.removeprefix("hf:"))
    return Path(text).absolute()
