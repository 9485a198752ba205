"""Every refusal is one of these. Its message names the file, the fault and the next step."""


class DLToolkitError(Exception):
    """Base of the errors that DLToolkit raises on purpose."""


class TraceError(DLToolkitError):
    """An input is missing, unreadable, damaged or not a trace."""


class StoreError(DLToolkitError):
    """A store or an output cannot be read or written."""


class QueryError(DLToolkitError):
    """SQL failed, or a query, parameter or rule does not exist."""


def reason(error: BaseException) -> str:
    """The cause of a system or library error, in one line."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return str(error).strip().partition("\n")[0] or type(error).__name__
