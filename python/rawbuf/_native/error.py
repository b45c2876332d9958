"""The exception that every failure raises."""

from rawbuf._native.table import Code


class Error(Exception):
    """A failure, with a message that names the values at fault.

    `code` is the status code, numbered as in PJRT. It is an int with a `name`, such as
    "INVALID_ARGUMENT".
    """

    __module__ = "rawbuf"

    def __init__(self, code: int, message: str) -> None:
        super().__init__(code, message)
        self.code = Code(code)

    def __str__(self) -> str:
        return f"{self.code.name}: {self.args[1]}"


def invalid(message: str) -> Error:
    """The error for a bad argument."""
    return Error(Code.INVALID_ARGUMENT, message)


def type_name(value: object) -> str:
    """What a message calls the type of `value`, such as "numpy.ndarray"."""
    package = type(value).__module__.partition(".")[0]
    return f"{package}.{type(value).__name__}".removeprefix("builtins.")
