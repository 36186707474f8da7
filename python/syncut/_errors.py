"""The package's exceptions."""


class Error(Exception):
    """A program cannot be loaded, or has failed. `file` and `line` are the place of a failed check, or None."""

    __module__ = "syncut"

    def __init__(self, message: str, file: str | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.file, self.line = file, line


class ArgumentError(Error, TypeError, ValueError):
    """The arguments do not fit the entry point's parameters. Nothing has been run."""

    __module__ = "syncut"
