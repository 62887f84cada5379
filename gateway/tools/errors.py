"""Errors that are returned to the model as a result with `isError`."""


class ToolError(Exception):
    """`outcome` is a fixed id for the audit line. The message tells a model what to do next."""

    def __init__(self, outcome: str, message: str) -> None:
        super().__init__(message)
        self.outcome = outcome


def make_unfilterable_error() -> ToolError:
    message = "This reply is text or an image, from which the fields that must be left out cannot be removed."
    return ToolError("hidden_field", f"{message} Tell the gateway's operator.")


def make_arguments_error(problem: str) -> ToolError:
    return ToolError("invalid_arguments", f"{problem} Correct the arguments and call the tool again.")
