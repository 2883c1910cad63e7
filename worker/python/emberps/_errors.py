"""The exceptions that stand for the worker library's status codes."""


class Error(Exception):
    """The base of all that Ember raises."""


class InvalidArgumentError(Error, ValueError):
    """A call was refused for its arguments, and changed nothing."""


class NotFoundError(Error, LookupError):
    """There is no such table or checkpoint."""


class AlreadyExistsError(Error):
    """The name or the rank is taken."""


class FailedPreconditionError(Error):
    """The client cannot do this: it is closed, read-only or forked, for example."""


class DeadlineExceededError(Error, TimeoutError):
    """A server or another worker did not answer in time."""


class UnavailableError(Error):
    """A server cannot be started or used."""


class DataLossError(Error):
    """A server no longer holds what it acknowledged, or stored data is damaged."""


_BY_CODE: dict[str, type[Error]] = {
    "INVALID_ARGUMENT": InvalidArgumentError,
    "OUT_OF_RANGE": InvalidArgumentError,
    "NOT_FOUND": NotFoundError,
    "ALREADY_EXISTS": AlreadyExistsError,
    "FAILED_PRECONDITION": FailedPreconditionError,
    "DEADLINE_EXCEEDED": DeadlineExceededError,
    "UNAVAILABLE": UnavailableError,
    "DATA_LOSS": DataLossError,
}


def from_status(code: str, message: bytes) -> Error:
    """Called by the native module."""
    return _BY_CODE.get(code, Error)(message.decode(errors="backslashreplace"))
