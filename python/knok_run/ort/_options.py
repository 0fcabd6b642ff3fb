"""The options of sessions and calls."""

import warnings
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from knok_run import _native
from knok_run.errors import IgnoredOptionWarning, UnsupportedError

# These entries steer ONNX Runtime's own threads, memory and loading, and no result.
HARMLESS_ENTRIES = (
    "memory.",
    "session.disable_prepacking",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.inter_op",
    "session.intra_op",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
)


class GraphOptimizationLevel(IntEnum):
    """knok-run always runs all of its own passes."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """knok-run always runs one node at a time, on all threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """knok-run always runs the nodes in the model's order."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def warn_ignored(what: str, level: int) -> None:
    warnings.warn(f"knok-run does not follow {what}", IgnoredOptionWarning, level + 1)


def _checked(key: str, value: str) -> dict[str, str]:
    if not key.startswith(HARMLESS_ENTRIES):
        warn_ignored(f"the config entry {key!r}", 3)
    return {key: value}


@dataclass(slots=True)
class SessionOptions:
    """`intra_op_num_threads` and overrides of dimensions by name are followed.

    What could change a result, or would write a file, raises or warns. The rest has no effect.
    """

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _dims: dict[str, int] = field(default_factory=dict, init=False)
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Pins a symbolic size."""
        self._dims[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        """No entry is followed. One that could matter warns."""
        self._entries |= _checked(key, value)

    def get_session_config_entry(self, key: str) -> str:
        """The value that was added."""
        if key not in self._entries:
            raise RuntimeError(f"there is no config entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_denotation(self, *_: Any) -> NoReturn:
        """Not supported."""
        raise UnsupportedError("denotations are not supported: override the size by its name")

    def add_initializer(self, *_: Any) -> NoReturn:
        """Not supported."""
        raise UnsupportedError("initializers from the options are not supported")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer

    def register_custom_ops_library(self, *_: Any) -> NoReturn:
        """Not supported."""
        raise UnsupportedError("libraries of custom operators are not supported")


class RunOptions:
    """Setting `terminate` ends the calls that have these options, from any thread."""

    def __init__(self) -> None:
        self.log_severity_level, self.log_verbosity_level, self.logid = -1, 0, ""
        self.only_execute_path_to_fetches = False
        self._bounds = _native.Bounds(None)
        self._entries: dict[str, str] = {}

    @property
    def terminate(self) -> bool:
        """While it is true, calls raise `CancelledError`."""
        return self._bounds.terminate

    @terminate.setter
    def terminate(self, terminate: bool) -> None:
        self._bounds.terminate = terminate

    def add_run_config_entry(self, key: str, value: str) -> None:
        """No entry is followed. One that could matter warns."""
        self._entries |= _checked(key, value)

    def get_run_config_entry(self, key: str) -> str:
        """The value that was added."""
        return self._entries[key]


def set_default_logger_severity(level: int) -> None:
    """knok-run logs nothing."""


def set_default_logger_verbosity(level: int) -> None:
    """knok-run logs nothing."""


def disable_telemetry_events() -> None:
    """knok-run has no telemetry."""


def preload_dlls(*_: Any, **__: Any) -> None:
    """knok-run needs no library but a GPU's driver."""
