"""Folds text for a search that ignores case and accents."""

import re
import unicodedata

_COMBINING_MARKS = re.compile("[\u0300-\u036f]+")
# Unicode has no decomposition for these letters, and models write the apostrophe in ASCII.
_BASE_CHARACTERS = dict(zip("øłđħ\u0131\u2019", "oldhi'", strict=True))
_UNDECOMPOSED = re.compile(f"[{''.join(_BASE_CHARACTERS)}]")


def fold_text(text: str) -> str:
    """Return `text` in lower case and without accents."""
    if text.isascii():
        return text.lower()
    folded = _COMBINING_MARKS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return _UNDECOMPOSED.sub(lambda match: _BASE_CHARACTERS[match[0]], folded)
