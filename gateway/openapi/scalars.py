"""Generate a realistic string or number from a field's name and schema."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from fractions import Fraction
from functools import lru_cache
from itertools import chain
from random import Random
from typing import Any

from faker import Faker
from rstr.xeger import Xeger

from gateway.openapi.source import Json
from gateway.openapi.translation import MAX_SCHEMA_BYTES, extract_value_keywords

_FAKER = Faker(use_weighting=False)
_PATTERN_ATTEMPTS = 20
_TIMESTAMP_RANGE = (1_759_276_800, 1_767_225_599)  # The last quarter of 2025. The clock is not repeatable.
# By format, or else by the last words of the field's name: a Faker template or a strftime format.
_TEMPLATES = {
    "date-time|unix-time|timestamp|created|updated|modified|.+_at|.+_time": "%Y-%m-%dT%H:%M:%SZ",
    "date|.+_on": "%Y-%m-%d",
    "time": "%H:%M:%SZ",
    "duration": "P1#D",
    "email": "{{safe_email}}",
    "hostname|host|domain": "{{word}}.example.com",
    "ipv4|ip|ip_address": "192.0.2.1#",
    "ipv6": "2001:db8::#",
    "uri|url|uri-reference|link|href": "https://example.com/{{slug}}",
    "uuid|uid": "{{uuid4}}",
    "byte": "ZXhhbXBsZQ==",
    "decimal|amount|price": "1#.##",
    "id|gid": "1########",
    "currency": "usd",
    "country": "US",
    "locale|language": "en-US",
    "time_?zone": "Europe/London",
    "city": "{{city}}",
    "address|line1": "{{street_address}}",
    "postal_code|zip": "{{postcode}}",
    "phone|phone_number": "+120255501##",
    "user_?name|login|handle|nick": "{{user_name}}",
    "first_name|given_name": "{{first_name}}",
    "last_name|family_name": "{{last_name}}",
    "(full|real|display|global)_name|author|owner": "{{name}}",
    "name|title|label|subject|topic": "{{catch_phrase}}",
    "description|summary|text|message|content|body|note|comment|reason": "{{sentence}}",
    "status|state": "active",
    "version": "1.#.#",
    "colou?r": "{{hex_color}}",
    "hash|sha|token|secret|key|cursor|fingerprint": "{{md5}}",
}


class _SeededRandom(Random):
    """Makes Xeger's output repeatable, readable and bounded. Xeger orders some choices by hash."""

    repeat_count = 0

    def choice(self, options: Any) -> Any:
        if isinstance(options[0], str):
            options = sorted([each for each in options if each.isascii() and each.isalnum()] or options)
        return super().choice(options)

    def randint(self, a: int, b: int) -> int:
        count = min(b, a + super().randint(1, 4))
        self.repeat_count += count
        if self.repeat_count > 5000:
            raise ValueError("the pattern repeats too often")
        return count


def generate_number(flat_schema: Json, name: str, seed: str, *, is_integer: bool) -> float:
    is_timestamp = "%Y" in _find_template(str(flat_schema.get("format")), name)
    usual_range = _TIMESTAMP_RANGE if is_timestamp else (1, 99_999 if name.endswith("id") else 99)
    step = abs(Fraction(read_number(flat_schema, "multipleOf", 0))) or Fraction(1, 100)
    step = Fraction(step.numerator) if is_integer else step
    bounds = extract_value_keywords(flat_schema)
    minimum = max(
        math.ceil(read_number(bounds, "minimum", -(2**63)) / step),
        math.floor(read_number(bounds, "exclusiveMinimum", -(2**63)) / step) + 1,
    )
    maximum = min(
        math.floor(read_number(bounds, "maximum", 2**63) / step),
        math.ceil(read_number(bounds, "exclusiveMaximum", 2**63) / step) - 1,
    )
    step_count = _SeededRandom(seed).randrange(*usual_range) // step
    if not minimum <= step_count <= maximum:
        offset = step_count % max(1, min(100, maximum - minimum + 1))
        step_count = minimum + offset if step_count < minimum else maximum - offset
    return int(step_count * step) if is_integer else float(step_count * step)


def generate_string(flat_schema: Json, name: str, seed: str, is_valid: Callable[[str], bool]) -> str:
    text = _render_template(_find_template(str(flat_schema.get("format")), name), seed)
    min_length = min(int(read_number(flat_schema, "minLength", 0)), MAX_SCHEMA_BYTES)
    text = text.ljust(min_length, "0")[: int(read_number(flat_schema, "maxLength", MAX_SCHEMA_BYTES))]
    if isinstance(pattern := flat_schema.get("pattern"), str):
        matches = map(Xeger(_SeededRandom(seed)).xeger, [pattern] * _PATTERN_ATTEMPTS)
        candidates = chain([text, _render_template(_find_template("id"), seed)], matches)
        with suppress(re.error, LookupError, ValueError, OverflowError, RecursionError):
            return next(filter(is_valid, candidates), text)
    return text


@lru_cache(maxsize=65_536)
def _render_template(template: str, seed: str) -> str:
    _FAKER.seed_instance(seed)
    if "%" in template:
        return datetime.fromtimestamp(_FAKER.random.randint(*_TIMESTAMP_RANGE), UTC).strftime(template)
    return str(_FAKER.parse(_FAKER.numerify(template)))


def read_number(flat_schema: Json, keyword: str, default: int) -> Fraction | int:
    value = flat_schema.get(keyword)
    is_usable = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= 2**63
    return default if not is_usable else value if isinstance(value, int) else Fraction(str(value))


@lru_cache(maxsize=4096)
def _find_template(*names: str) -> str:
    rules = ((name, rule) for name in names for rule in _TEMPLATES)
    matches = (_TEMPLATES[rule] for name, rule in rules if re.fullmatch(f"(.*_)?({rule})s?", name[-60:]))
    return next(matches, "{{slug}}")
