"""The `rest` section of gateway.yaml, which configures the REST guard."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator

from gateway.common.model import CaseInsensitive, Model, NullAsEmpty, OneOrMany, SingleValue

# No dot segment, empty segment, encoding or parameter: the API could resolve those to another path.
_PLAIN_PATH = re.compile(r"(/(?!\.+(/|$))[\w.~@:=+-]+)*/?", re.ASCII)


def _validate_open_path(path: str) -> str:
    if not path.startswith("/") or not _PLAIN_PATH.fullmatch(path.removesuffix("/*")):
        raise ValueError("write a plain path such as /oauth/token, or one that ends in /* such as /auth/*.")
    if path == "/*":
        raise ValueError("this would open every path. Name the API's own routes, or use `mode: report`.")
    return path


class Rest(Model):
    mode: Annotated[Literal["enforce", "report"], CaseInsensitive] = "enforce"
    """`report` allows every request, and audits those that `enforce` would refuse."""
    open_paths: Annotated[
        OneOrMany[Annotated[SingleValue, AfterValidator(_validate_open_path)]], NullAsEmpty
    ] = ()
    """Paths that accept the API's own credentials. A trailing /* matches every path below it."""

    def is_open(self, path: str) -> bool:
        is_listed = any(
            path.startswith(each[:-1]) if each.endswith("*") else path == each for each in self.open_paths
        )
        return is_listed and bool(_PLAIN_PATH.fullmatch(path))
