"""The model of tools.yaml: each tool is one REST operation, with a fixture for sample calls."""

import re
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from gateway.common.model import CaseInsensitive, Model, OneOrMany, Scope, Text

ArgumentLocation = Literal["path", "query", "header", "body", "whole_body"]
Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
Style = Literal["form", "spaceDelimited", "pipeDelimited", "deepObject"]

WHOLE_BODY = "."
"""As `rows`: the body is the row, even if it has a key named `data`."""
PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")
HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
JSON_MEDIA_TYPE = re.compile(r"application/([a-z0-9][a-z0-9._+-]*\+)?json")
FORM_MEDIA_TYPE = "application/x-www-form-urlencoded"
RESERVED_QUERY = frozenset({"access_token", "_method"})
"""Query parameters that many servers accept in place of the request's token and method."""
_PATH = re.compile(r"(/([A-Za-z0-9._~!$&'()*+,;=:@-]|%[0-9A-Fa-f]{2}|\{[^{}/]+\})*)+")
_FORBIDDEN_HEADER = re.compile(
    r"host|connection|keep-alive|upgrade|te|trailer|expect|via|origin|range|accept-encoding"
    r"|(content|transfer|proxy|sec)-.*|traceparent|tracestate|x-request-id"
    r"|authorization|cookie|(x-)?forwarded(-.*)?|x-(http-)?method(-override)?|x-(original|rewrite)-ur[il]"
)
_SENSITIVE_HEADER = re.compile(
    r"(.*-)?([a-z]*(cookie|token|secret|password|email|(api|app|access|auth|private|subscription)-?key)"
    r"|auth(orization|entication|enticated)?|credentials?|jwt|session(id)?"
    r"|forwarded|original|rewrite|override|method|ip|remote|sudo|run-as"
    r"|impersonat[a-z]*|on-behalf|principal|identity|subject|roles?|groups?|scopes?"
    r"|(user|client|workspace|tenant|account|customer|org|organi[sz]ation)(id|name)?)(-.*)?"
)


def normalize_header_name(name: str) -> str:
    """Normalize `name`, because servers treat `X_User`, `X.User` and `x-user` as the same header."""
    return re.sub(r"[_.]", "-", name.lower())


def is_forbidden_header(name: str) -> bool:
    """Return whether the header authenticates, routes or frames a request, so no argument may set it."""
    return bool(_FORBIDDEN_HEADER.fullmatch(normalize_header_name(name)))


def is_reserved_header(name: str) -> bool:
    """Return whether the header is forbidden, or is named like a credential or an identity."""
    return is_forbidden_header(name) or bool(_SENSITIVE_HEADER.fullmatch(normalize_header_name(name)))


def get_default_location(method: str, path: str, wire_name: str) -> ArgumentLocation:
    """Return the location of an argument that has no `in` key."""
    if f"{{{wire_name}}}" in path:
        return "path"
    return "query" if method in ("GET", "DELETE") else "body"


def is_plain_path(path: str) -> bool:
    return bool(_PATH.fullmatch(path)) and {".", ".."}.isdisjoint(path.split("/"))


def _validate_path(path: str) -> str:
    if not is_plain_path(path):
        raise ValueError("write a path such as /items/{id}: no host, query, spaces or dot segments.")
    return path


ApiPath = Annotated[str, AfterValidator(_validate_path)]
HeaderName = Annotated[str, Field(pattern=f"^{HEADER_NAME.pattern}$")]


class Argument(Model):
    description: str | None = None
    json_schema: dict[str, Any] = Field({"type": "string"}, alias="schema")
    """JSON Schema 2020-12, without references. A `default` is sent only with `send_default`."""
    send_default: bool = False
    """Send the schema's `default` when a call omits the argument."""
    required: bool = False
    """Path arguments are always required."""
    place: Annotated[ArgumentLocation, CaseInsensitive] | None = Field(None, alias="in")
    """Default: `path` if the path names it, else `query` for GET and DELETE, else a field of the `body`."""
    name: Text | None = None
    """The API's name for it, where that differs from the argument's."""
    style: Style = "form"
    """How a list or an object is written in a query or a form, as in OpenAPI."""
    explode: bool | None = None
    """As in OpenAPI. Default: true for the `form` style in a query or a form, otherwise false."""
    slashes: Annotated[Literal["keep", "encode"], CaseInsensitive] | None = None
    """Lets a path argument hold `/`, which is sent as it is (`keep`) or as %2F (`encode`)."""
    reveals: OneOrMany[Text] = ()
    """The fields of a row that it filters, searches or sorts by. It is refused while one is hidden."""
    names_fields: bool = False
    """Its value names fields, as in `sort=-strength`. A value that names a hidden field is refused."""


class Paging(Model):
    limit: Text | None = None
    """The argument that holds the page size."""
    offset: Text | None = None
    """The argument that holds the number of rows to skip."""
    page: Text | None = None
    """The argument that holds the page number."""
    first_page: int = Field(1, ge=0, le=1)
    """The number of the first page."""
    cursor: Text | None = None
    """The argument that holds the cursor."""
    next: Text | None = None
    """The dotted path in the body of the next cursor, page number or offset, or of the next page's URL."""
    next_header: HeaderName | None = None
    """The reply header that holds what `next` would."""
    last_row: Text | None = None
    """The dotted path in a row whose value in the last row is the next cursor."""
    before: Text | None = None
    """The argument that asks for the rows before a cursor."""
    by_value: bool = False
    """`cursor` asks for greater values of `last_row` and `before` for smaller ones, in any row order."""
    uncertain: bool = False
    """These keys are a guess or incomplete, so a reply without a next cursor may not be the last page."""
    link: bool = False
    """The next page's URL is in the `Link` header."""
    more: Text | None = None
    """The dotted path in the body of a flag that is true while there are more rows."""
    total: Text | None = None
    """The dotted path in the body of the number of rows on all pages. Default: `total`."""
    total_header: HeaderName | None = None
    """The reply header that holds that number, such as X-Total-Count."""

    @property
    def position(self) -> str | None:
        """The name of the argument that selects the page."""
        return self.offset or self.page or self.cursor


class Filter(Model):
    field: Text
    """A dotted path within a row."""
    match: Literal["equals", "at_least", "at_most", "contains"] = "equals"


class Variants(Model):
    argument: Text
    default: Text
    fallback: bool = False
    """A value that has no body gets the default's body, instead of a not-found error."""


class Dates(Model):
    fields: OneOrMany[Text]
    """The dotted paths within a row that hold ISO 8601 dates."""
    reference: date
    """The day that the fixture treats as today. Its dates move by the whole days since then."""


class Fixture(Model):
    file: Text
    """A JSON file in the samples directory that holds a body as the API would send it, without `_meta`."""
    variants: Variants | None = None
    """The file holds one body for each value of this argument, keyed by the value."""
    filters: dict[str, Filter] = Field({})
    """For each argument, the rows that it keeps."""
    one: bool = False
    """Answer with the first row that the filters keep, or with a not-found error."""
    default_limit: int = Field(25, ge=1)
    dates: Dates | None = None


class QuerySpec(Model):
    """Facts about the API that make `where`, `search`, `sort` and `group_by` cheaper or more helpful."""

    id: Text = "id"
    """The dotted path that identifies a row, so that one that shifts between pages counts once."""
    order: Text | None = None
    """The field that the API always sorts by, after `-` if descending. It lets a scan stop early."""
    pushdown: OneOrMany[Text] = ()
    """The arguments that filter in the API as `sample.filters` says. Conditions are passed to them."""
    values: dict[str, OneOrMany[Text]] = Field({})
    """Known values by dotted path. An empty result for another value lists them."""


class Hints(Model):
    """MCP tool annotations. Each defaults to what the HTTP method implies."""

    destructive: bool | None = None
    idempotent: bool | None = None
    open_world: bool = False


class ToolSpec(Model):
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    title: Text | None = None
    description: Text
    """What the tool does. The connector directories of Anthropic and OpenAI disallow instructions here."""
    scope: OneOrMany[Scope]
    """The token needs all of these."""
    method: Annotated[Method, BeforeValidator(lambda value: str(value).upper())] = "GET"
    path: ApiPath
    """Appended to `upstream.base_url`. `{name}` stands for an argument."""
    other_paths: OneOrMany[ApiPath] = ()
    """Other operations of the API that `path` could match. A call whose path matches one is refused."""
    arguments: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")], Argument] = Field({})
    allow_headers: OneOrMany[HeaderName] = ()
    """Headers that an argument may set although they are named like a credential or an identity."""
    content_type: str = "application/json"
    """The Content-Type of the request's body: a JSON type, or application/x-www-form-urlencoded."""
    reply: Annotated[Literal["json", "text", "auto", "image"], CaseInsensitive] = "json"
    """How the reply is read. `auto` reads JSON if the Content-Type says so, and otherwise text."""
    success: dict[Text, bool | int | str | None] = Field({})
    """By dotted path in the body, the value that means success. A 2xx with another value is an error."""
    accept: str | None = None
    """The Accept header, for an API that calls its JSON something other than application/json.
    Default: application/json for a JSON `reply`, else */*. A header argument named Accept overrides it."""
    hints: Hints = Field(default_factory=Hints)
    rows: Text = "data"
    """The key of the body that holds the rows. A body without that key, or with `.` here, is the row."""
    returns: dict[str, str] = Field({})
    """What the fields of a row mean, by dotted path. The model sees it. Under `hide`, only the fields that
    it or the fixture declares are served."""
    fields: OneOrMany[Text] = ()
    """Keep only these dotted paths of each row. Default: all."""
    max_result_bytes: int | None = Field(None, ge=1000)
    """Overrides `limits.result_bytes`."""
    paging: Paging = Field(default_factory=Paging)
    query: QuerySpec = Field(default_factory=QuerySpec)
    sample: Fixture

    @field_validator("content_type")
    @classmethod
    def _validate_content_type(cls, content_type: str) -> str:
        if content_type.lower() != FORM_MEDIA_TYPE and not JSON_MEDIA_TYPE.fullmatch(content_type.lower()):
            raise ValueError(
                f"write application/json, a type such as application/merge-patch+json, or {FORM_MEDIA_TYPE}."
            )
        return content_type

    @field_validator("accept")
    @classmethod
    def _validate_accept(cls, accept: str | None) -> str | None:
        if accept is not None and not re.fullmatch(r"[!-.0-~]+/[!-~][ -~]*", accept):
            raise ValueError("write a media type on one line, such as application/vnd.api+json.")
        return accept

    @model_validator(mode="after")
    def _validate_scope(self) -> Self:
        if not self.scope:
            raise ValueError("a tool needs a scope. Name at least one.")
        return self

    @property
    def has_form_body(self) -> bool:
        return self.content_type.lower() == FORM_MEDIA_TYPE

    @property
    def has_opaque_reply(self) -> bool:
        """Whether the reply never has fields to select or hide."""
        return self.reply in ("text", "image")

    @property
    def is_repeatable(self) -> bool:
        """Whether a result may advise another call. A POST that pages by number or cursor is a search."""
        return self.method == "GET" or bool(self.paging.page or self.paging.cursor or self.hints.idempotent)

    @property
    def first_offset(self) -> int:
        """The offset of the first row: 1 if the offset argument has `minimum: 1`, otherwise 0."""
        argument = self.arguments.get(self.paging.offset or "")
        return int(bool(argument and argument.json_schema.get("minimum") == 1))

    def get_wire_name(self, argument: str) -> str:
        return self.arguments[argument].name or argument

    def get_location(self, argument: str) -> ArgumentLocation:
        return self.arguments[argument].place or get_default_location(
            self.method, self.path, self.get_wire_name(argument)
        )


class CatalogFile(Model):
    envelope: Annotated[Literal["signalraven", "none"], CaseInsensitive] = "signalraven"
    """With `signalraven`, a reply's `_meta` gives its mode and notice. With `none`, it is ordinary data."""
    large_integers: Annotated[Literal["number", "string"], CaseInsensitive] = "number"
    """With `string`, results give an integer that a 64-bit float cannot hold as a string."""
    tools: tuple[ToolSpec, ...]
