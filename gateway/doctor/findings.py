"""The result of a check. Its text may quote servers and tokens, so pass it through `redact_token`."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from gateway.common.jsontext import format_scalar

Status = Literal["ok", "warn", "fail", "skip"]

MAX_QUOTED_LENGTH = 300
MIN_TOKEN_LENGTH = 12  # A shorter token or substring could match an ordinary word.


@dataclass(frozen=True)
class Finding:
    step: str
    status: Status
    message: str
    fix: str | None = None
    auth_block: str | None = None
    """YAML for gateway.yaml, which the token has been verified against."""
    command: str | None = None
    """A shell command that applies the fix."""


def quote_value(value: object) -> str:
    """Truncate and quote an untrusted `value`, so that it cannot be mistaken for doctor's own output."""
    text = format_scalar(value)
    return repr(text if len(text) <= MAX_QUOTED_LENGTH else f"{text[:MAX_QUOTED_LENGTH]}...")


def redact_token(finding: Finding, token: str) -> Finding:
    """Mask every substring of `token`. Servers echo truncated tokens, and `jti` may equal the token."""
    length = MIN_TOKEN_LENGTH
    substrings = {token[start : start + length] for start in range(len(token) - length + 1)}

    def mask_word(match: re.Match[str]) -> str:
        word = match[0]
        return (
            "[token]"
            if any(word[index : index + length] in substrings for index in range(len(word)))
            else word
        )

    def redact_text(text: str) -> str:
        return re.sub(r"[^\s'\"]+", mask_word, text)

    return replace(
        finding,
        message=redact_text(finding.message),
        fix=finding.fix and redact_text(finding.fix),
        auth_block=finding.auth_block and redact_text(finding.auth_block),
        command=finding.command and redact_text(finding.command),
    )
