"""The exception for a user's invalid input. Any other `ValueError` is a defect, and keeps its traceback."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

_PACKAGE = __name__.split(".")[0]


class InvalidInputError(ValueError):
    """An argument, a setting, a data file or a model file is invalid. The message names the cause."""


class NonFiniteOutputError(InvalidInputError):
    """A model's logits are NaN or infinite."""


@contextmanager
def wrap_library_errors(description: str) -> Iterator[None]:
    """
    Converts an exception that a library raises on the user's files or settings to `InvalidInputError`.

    Parsers and loaders share no exception class, so the frame that raised decides.
    """
    try:
        yield
    except (InvalidInputError, MemoryError):
        raise
    except Exception as error:
        *callers, innermost = (
            frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
        )
        # The first two frames are this one and the `with` block, which is the innermost one for a native call.
        if len(callers) > 1 and innermost.split(".")[0] == _PACKAGE:
            raise
        cause = error.__cause__ if type(error).__name__.startswith("StrictDataclass") else error
        summary = next(iter(str(cause).strip().splitlines()), type(cause).__name__)
        raise InvalidInputError(f"{description}: {summary:.300}") from error
