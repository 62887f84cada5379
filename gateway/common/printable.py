"""Formats text for terminals and logs."""


def escape_unprintable(text: object) -> str:
    """Escape the characters that could move the cursor, reorder text or inject a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
