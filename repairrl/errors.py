"""Every error that RepairRL raises on purpose. Each class carries the command line's exit code."""

from __future__ import annotations


class RepairRLError(Exception):
    """The root of all RepairRL errors.

    Attributes:
        exit_code: The code with which a command exits on this error.

    Examples:
        >>> import repairrl
        >>> try:
        ...     repairrl.check("no-such-file.spectra")
        ... except repairrl.RepairRLError as error:
        ...     print(type(error).__name__, error.exit_code)
        InputError 2
    """

    exit_code = 2


class InputError(RepairRLError, ValueError):
    """A file, label or argument is wrong. The message says where and why."""


class ToolError(RepairRLError):
    """An optional package or an external tool is missing, or failed."""


class LimitError(RepairRLError):
    """Time or memory ran out. The question is still open: this is neither yes nor no."""

    exit_code = 3


class UnrealizableError(RepairRLError):
    """No shield can be built from the specification."""

    exit_code = 1


class NoRepairError(RepairRLError):
    """No weakening of the specification admits the trace and keeps the protected guarantees.

    Args:
        message: What went wrong, in words.
        conflict: The names of protected guarantees that cannot all be kept. It stays as an attribute.
    """

    exit_code = 1

    def __init__(self, message: str, conflict: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.conflict = conflict


class AssumptionViolationError(RepairRLError):
    """The environment broke an assumption, and the shield was told to raise."""

    exit_code = 1


class NoSafeActionError(RepairRLError):
    """No action is safe, no recovery exists, and the user gave no fallback."""

    exit_code = 1
