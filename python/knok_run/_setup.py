"""What ties the package to its process: IREE's compiler, the main thread, and forks."""

import importlib.util
import os
import threading
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from knok_run import _native

Native = TypeVar("Native")

# Only it gets Python's signals.
main_thread = threading.main_thread().ident

_holders: "weakref.WeakSet[Holder[Any]]" = weakref.WeakSet()


def find_compiler() -> None:
    """Its wheel is never imported, which would load a second LLVM into this process."""
    spec = importlib.util.find_spec("iree")
    for folder in (spec and spec.submodule_search_locations) or []:
        _native.use_compiler_in(Path(folder).parent)


class Holder(Generic[Native]):
    """Holds a native object as `_native`, and makes it again after a fork or pickling."""

    _native: Native

    def _open(self) -> Native:
        raise NotImplementedError

    def _load(self) -> Native:
        self._native = self._open()
        _holders.add(self)
        return self._native

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name != "_native":
                raise AttributeError(f"{type(self).__name__!r} has no attribute {name!r}")
            return self._load()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_native"}


def _after_fork() -> None:
    global main_thread
    main_thread = threading.get_ident()
    _native.after_fork()
    for holder in _holders:
        vars(holder).pop("_native", None)


os.register_at_fork(after_in_child=_after_fork)
