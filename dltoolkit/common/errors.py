"""Every refusal is one of these. Its message names the file, the fault and the next step."""

from collections.abc import Iterable


class DLToolkitError(Exception):
    """Base of the errors that DLToolkit raises on purpose."""


class TraceError(DLToolkitError):
    """An input is missing, unreadable, damaged or not a trace."""


class ForeignFileError(TraceError):
    """A readable file that is not a timeline. In a folder it is passed over."""


class StoreError(DLToolkitError):
    """A store or an output cannot be read or written."""


class QueryError(DLToolkitError):
    """SQL failed, or a query, parameter or rule does not exist."""


def reason(error: BaseException) -> str:
    """The cause of a system or library error, in one line."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return str(error).strip().partition("\n")[0] or type(error).__name__


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known word, if one is close."""
    import difflib

    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
