"""The error that several operations raise."""


class OperationError(Exception):
    """An operation could not be done. The message says why, and what to do."""
