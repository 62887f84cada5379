"""Template rendering. Every value is HTML-escaped, and unprintable characters become escape sequences."""

import jinja2
from markupsafe import Markup, escape

from gateway.common.printable import escape_unprintable


def create_environment(package: str) -> jinja2.Environment:
    """Return an environment for the `templates` directory of `package`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        # With pass_context, Jinja applies this to values only, and not to the templates' own text.
        finalize=jinja2.pass_context(lambda _context, value: _finalize_value(value)),
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["escape_verbatim"] = _escape_verbatim
    return environment


def _finalize_value(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return escape_unprintable(value)
    return value


def _escape_verbatim(line: str) -> Markup:
    """HTML-escape `line` but keep its unprintable characters, for text that is copied or submitted."""
    # An HTML parser normalizes a literal carriage return, and remaps references from U+0080 to U+009F.
    references = {
        ord(each): f"&#{ord(each)};"
        for each in set(line)
        if each == "\r" or (each > "\x9f" and not each.isprintable())
    }
    return Markup(str(escape(line)).translate(references))  # noqa: S704
