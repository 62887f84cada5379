"""Parses and validates the application form. Performs no I/O."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

from multidict import MultiMapping
from pydantic import TypeAdapter, ValidationError

from gateway.common.urls import WebUrl
from gateway.state.applications.records import ApplicationForm


class FormField(NamedTuple):
    label: str
    kind: Literal["text", "email", "url", "textarea"]
    max_length: int
    hint: str = ""


FIELDS = {
    "name": FormField("Connector name", "text", 100),
    "contact": FormField("Contact e-mail", "email", 254, "Only the reviewers see it, and you can delete it."),
    "homepage": FormField("Homepage", "url", 500),
    "privacy_policy": FormField("Privacy policy", "url", 500),
    "purpose": FormField("Purpose", "textarea", 2000, "What does it do with a workspace's data?"),
}

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")
_EMAIL_ADDRESS = re.compile(r"[^@\s]+@[^@\s.]+(\.[^@\s.]+)+")
_URL_WITHOUT_SCHEME = re.compile(r"[\w-]+(\.[\w-]+)+(:\d+)?([/?#]|$)")
_WEB_URL = TypeAdapter[str](WebUrl)


@dataclass
class FormInput:
    """What was typed, valid or not, so that a page can show it again."""

    texts: dict[str, str] = field(default_factory=lambda: dict.fromkeys(FIELDS, ""))
    scopes: Collection[str] = ()
    errors: dict[str, str] = field(default_factory=dict)
    """By field name."""

    @classmethod
    def from_stored(cls, form: ApplicationForm) -> Self:
        return cls({name: getattr(form, name) or "" for name in FIELDS}, form.scopes)

    @classmethod
    def parse(cls, fields: MultiMapping[str], known_scopes: Collection[str], *, is_new: bool) -> Self:
        """An amendment may omit the contact, so that it need not undo a deletion."""
        texts = {name: _normalize_text(FIELDS[name], fields.get(name, "")) for name in FIELDS}
        names = (name for name in FIELDS if is_new or texts[name] or name != "contact")
        errors = {name: error for name in names if (error := _find_error(FIELDS[name], texts[name]))}
        scopes = sorted(set(fields.getall("scopes", ())))
        if (known_scopes and not scopes) or not all(scope in known_scopes for scope in scopes):
            errors["scopes"] = "Select at least one of these scopes."
        return cls(texts, scopes, errors)

    def to_stored(self) -> ApplicationForm:
        texts = self.texts
        return ApplicationForm(
            name=texts["name"],
            contact=texts["contact"] or None,
            homepage=texts["homepage"],
            privacy_policy=texts["privacy_policy"],
            purpose=texts["purpose"],
            scopes=tuple(self.scopes),
        )


def _normalize_text(form_field: FormField, text: str) -> str:
    text = text.replace("\r\n", "\n").strip()
    return f"https://{text}" if form_field.kind == "url" and _URL_WITHOUT_SCHEME.match(text) else text


def _find_error(form_field: FormField, text: str) -> str | None:
    if not 0 < len(text) <= form_field.max_length:
        return f"Use at most {form_field.max_length:,} characters." if text else "Fill in this field."
    if _CONTROL_CHARACTER.search(text.replace("\n", "") if form_field.kind == "textarea" else text):
        return "Remove the control characters."
    if form_field.kind == "email" and not _EMAIL_ADDRESS.fullmatch(text):
        return "Write an e-mail address, such as dev@example.com."
    if form_field.kind == "url":
        try:
            _WEB_URL.validate_python(text)
        except ValidationError:
            return "Write a whole URL, such as https://example.com/page."
    return None
