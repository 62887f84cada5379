"""Select a supported media type for a request body, response or parameter."""

import re

from gateway.openapi.source import Json, as_dict
from gateway.tools.spec import FORM_MEDIA_TYPE, JSON_MEDIA_TYPE

JSON = "application/json"
FORM = FORM_MEDIA_TYPE
MULTIPART = "multipart/form-data"
OCTET_STREAM = "application/octet-stream"

# An API that accepts both JSON Patch and merge patch often declares only the merge patch's schema.
_PREFERRED_JSON_TYPES = (JSON, "application/merge-patch+json")
_MEDIA_RANGES = ("application/*+json", "application/*", "*/*")
_TEXT_MEDIA_TYPE = re.compile(
    r"text/(?!event-stream).*|.*[/+.-](xml|yaml|csv|ndjson|jsonl|diff|patch|javascript|toml|pem-file)"
)


def get_content_by_media_type(node: Json) -> dict[str, Json]:
    """Return the `content` of a body, response or parameter, keyed by media type without parameters."""
    content = as_dict(node.get("content")).items()
    return {media_type.split(";")[0].strip().lower(): as_dict(media) for media_type, media in content}


def select_request_media_type(content: dict[str, Json]) -> str | None:
    json_types = filter(JSON_MEDIA_TYPE.fullmatch, content)
    return _select_first(content, *_PREFERRED_JSON_TYPES, *json_types, FORM, *_MEDIA_RANGES)


def select_json_media_type(content: dict[str, Json]) -> str | None:
    json_types = (media_type for media_type in content if media_type.endswith(("/json", "+json")))
    return _select_first(content, *_PREFERRED_JSON_TYPES, *json_types, *_MEDIA_RANGES)


def select_text_media_type(content: dict[str, Json]) -> str | None:
    return _select_first(content, "text/plain", *filter(_TEXT_MEDIA_TYPE.fullmatch, content))


def _select_first(content: dict[str, Json], *media_types: str) -> str | None:
    return next((media_type for media_type in media_types if media_type in content), None)


def is_binary(schema: Json) -> bool:
    return schema.get("format") == "binary" or schema.get("type") == "file"
