"""The base class and field types of the file models, and readable messages for validation errors."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    ValidationError,
)
from pydantic_core import CoreSchema, ErrorDetails

from gateway.common.document import Document, Location
from gateway.common.errors import suggest_choice

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

SCOPE_PATTERN = re.compile(r"[!#-+\--\[\]-~]+")


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class _ItemOrList:
    def __get_pydantic_json_schema__(
        self, core_schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        schema = handler(core_schema)
        return {"anyOf": [schema["items"], schema]}


def _wrap_string_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _validate_scope(value: str) -> str:
    # Scopes are written into WWW-Authenticate, where a quote or a space would change the challenge.
    if not SCOPE_PATTERN.fullmatch(value):
        raise ValueError(f"{value!r} is not one scope. Write several as a list: [read:a, read:b].")
    return value


def validate_single_value(value: Any) -> Any:
    if isinstance(value, str) and "," in value:
        raise ValueError(f"{value!r} is not one value. Write several as a list: [a, b].")
    return value


def validate_not_empty(names: tuple[str, ...]) -> tuple[str, ...]:
    if not names:
        raise ValueError("name at least one, or remove the key.")
    return names


def normalize_boolean_text(text: str) -> str:
    """Lowercase `True` and `False`, because a boolean claim is compared as "true" or "false"."""
    return text.lower() if text.lower() in ("true", "false") else text


Text = Annotated[str, Field(min_length=1)]
SingleValue = Annotated[Text, AfterValidator(validate_single_value)]
"""A list item without a comma. YAML reads `a, b` without brackets as one item, which matches nothing."""
Scope = Annotated[str, AfterValidator(_validate_scope)]
OneOrMany = Annotated[tuple[T, ...], BeforeValidator(_wrap_string_in_list), _ItemOrList()]
"""A list, which also accepts a single string as a list of one item."""
CaseInsensitive = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
NullAsEmpty = BeforeValidator(lambda value: () if value is None else value)

_KEY_WITH_VALUE = re.compile(r"([^:= ]*)[:= ]")
_KEY_ADVICE = "A colon and a space come after a key."
_EXPECTED_BY_ERROR_TYPE = {
    "model_type": "a mapping of keys to values",
    "dict_type": "a mapping of keys to values",
    "tuple_type": "a list",
    "string_type": "text",
    "string_too_short": "text",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "int_parsing": "a whole number",
    "float_parsing": "a number",
}


def validate_model(model: type[M], document: Document, data: Any, location: Location = ()) -> M | None:
    """Validate `data`, found at `location`. If it is invalid, report each error and return None."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        for detail in error.errors():
            error_location, message = (*location, *detail["loc"]), _format_validation_error(model, detail)
            if detail["type"] == "extra_forbidden" and (
                match := _KEY_WITH_VALUE.match(str(error_location[-1]))
            ):
                # If the colon is missing, the key includes its value, which may be a secret.
                problem = document.create_problem(
                    (*error_location[:-1], f"{match[1]}..."), f"{message} {_KEY_ADVICE}"
                )
                document.problems.append(replace(problem, line=document.get_line_number(error_location)))
            else:
                document.report_problem(error_location, message)
        return None


def _format_validation_error(model: type[BaseModel], detail: ErrorDetails) -> str:
    """Return the message for `detail`. Only an enum input is quoted, because others may be secrets."""
    error_type, context = detail["type"], detail.get("ctx", {})
    if error_type == "extra_forbidden":
        *parents, key = detail["loc"]
        return f"unknown key. {suggest_choice(str(key), _iterate_keys_at(model, parents))}"
    if error_type == "missing":
        return "this key is required. Add it."
    if error_type == "literal_error":
        choices = re.findall(r"'(.*?)'", context["expected"])
        return f"{detail['input']!r} is not allowed here. {suggest_choice(str(detail['input']), choices)}"
    if error_type == "value_error":
        return str(context["error"])
    if detail["input"] is None:
        return "this key has no value. Give it one, or remove it."
    return (
        f"write {_EXPECTED_BY_ERROR_TYPE[error_type]} here."
        if error_type in _EXPECTED_BY_ERROR_TYPE
        else f"{detail['msg']}."
    )


def _iterate_keys_at(model: type[BaseModel], location: Location) -> Iterator[str]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    for index, segment in enumerate(location):
        if segment in fields:
            for nested_model in _iterate_models(fields[str(segment)].annotation):
                yield from _iterate_keys_at(nested_model, location[index + 1 :])
            return
    yield from fields


def _iterate_models(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _iterate_models(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
