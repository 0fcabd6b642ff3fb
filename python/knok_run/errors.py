"""The exceptions, and the one warning."""

__all__ = [
    "CancelledError",
    "CompilerError",
    "ContextFullError",
    "DeadlineError",
    "DeviceError",
    "Error",
    "FileError",
    "ForkError",
    "IgnoredOptionWarning",
    "InputError",
    "MissingFileError",
    "ModelError",
    "NodeError",
    "OptionError",
    "UnsupportedError",
]


class Error(Exception):
    """The base of everything that knok-run raises."""


class ModelError(Error):
    """A model or a bundle is damaged, or breaks a rule of its format."""


class UnsupportedError(Error, NotImplementedError):
    """A model or an option needs something that knok-run lacks."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """There is no such file."""


class InputError(Error, ValueError):
    """The inputs of a call do not fit the model."""


class NodeError(InputError):
    """A node failed on the values of a call, as for an index out of range."""


class ContextFullError(InputError):
    """A conversation has more tokens than the language model takes."""


class OptionError(Error, ValueError):
    """An option has a value that cannot be used."""


class CompilerError(Error, RuntimeError):
    """IREE's compiler is missing, or failed."""


class DeviceError(Error, RuntimeError):
    """The device is missing, or failed."""


class DeadlineError(Error, TimeoutError):
    """A call passed its timeout."""


class CancelledError(Error):
    """A call was ended by `RunOptions.terminate`."""


class ForkError(Error, RuntimeError):
    """A forked child cannot use what its parent had under way."""


class IgnoredOptionWarning(UserWarning):
    """A provider or an option is not followed."""
