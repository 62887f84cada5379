"""Recognizes the image formats that MCP clients show, and builds their content blocks."""

import re
from base64 import b64decode
from typing import Any

from gateway.common.jsontext import encode
from gateway.tools.errors import ToolError

IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}


def detect_image_type(base64_data: Any) -> str | None:
    """Return the media type by signature, because a model provider refuses an image with a wrong type."""
    try:
        data = b64decode(base64_data, validate=True)
    except (TypeError, ValueError):
        return None
    return next(
        (name for name, signature in IMAGE_SIGNATURES.items() if re.match(signature, data, re.DOTALL)), None
    )


def encode_image_block(base64_data: str, max_bytes: int) -> bytes:
    """Return an MCP image block. Raise ToolError if the data is not an image or exceeds `max_bytes`."""
    if len(base64_data) > max_bytes:
        raise ToolError(
            "result_too_large",
            "The image is over this tool's size limit. Ask for a smaller one, "
            "or ask the gateway's operator to raise the limit.",
        )
    if not (media_type := detect_image_type(base64_data)):
        raise ToolError("bad_reply", "The API's reply is not a PNG, JPEG, GIF or WebP image.")
    return encode({"type": "image", "mimeType": media_type, "data": base64_data})
