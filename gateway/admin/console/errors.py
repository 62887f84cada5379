"""Errors that the console renders as an error page."""


class PageError(Exception):
    """`reason` is a stable id, `title` describes the error, and `advice` describes the remedy."""

    def __init__(self, status: int, reason: str, title: str, advice: str) -> None:
        super().__init__(title)
        self.status, self.reason, self.title, self.advice = status, reason, title, advice


def create_not_found_error() -> PageError:
    advice = "Check the address, or start from the overview."
    return PageError(404, "no_such_page", "The console has no such page", advice)
