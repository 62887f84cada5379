"""The console's templates, with the functions and labels that they use."""

import time
from typing import Any
from urllib.parse import urlencode, urlsplit

from gateway.admin.console import forms
from gateway.admin.console.pagination import PAGE_SIZE
from gateway.approvals import evidence, formatters
from gateway.approvals.application_review import VERIFICATION_LABELS
from gateway.approvals.changes import Reference
from gateway.approvals.checkout_command import format_block_command
from gateway.pages.templating import create_environment
from gateway.policy.redirects import is_native_uri
from gateway.policy.restrictions import RESTRICTION_FIELDS
from gateway.policy.selector import ClientSelector
from gateway.state.applications.records import MAX_MESSAGE_LENGTH
from gateway.state.connectors.records import MAX_DISTINCT
from gateway.state.usage.counts import OTHER_CONNECTORS

STATE_LABELS = {"pending": "Pending", "approved": "Approved", "denied": "Denied", "ask_api": "API decides"}
ACTION_LABELS = {
    "approve": "Approved",
    "deny": "Denied",
    "reset": "Reset",
    "request_changes": "Changes requested",
}
OUTCOME_LABELS = {
    "live": "Live",
    "sample": "Sample",
    "refused": "Refused",
    "failed": "Failed",
    "rest": "REST",
}
MAX_URL_LENGTH = 4000  # Proxies reject a request line of 8 KiB.


def build_url(page: str, reference: Reference | None = None, /, **query: object) -> str:
    """Return a relative URL, which works under any proxy path prefix. Empty `query` values are omitted."""
    values = {**(forms.convert_reference_to_query(reference) if reference else {}), **query}
    query_string = urlencode(
        {key: value for key, value in values.items() if value}, doseq=True, errors="replace"
    )
    return f"./{page}?{query_string}" if query_string else f"./{page}"


def build_selector_url(selector: ClientSelector) -> str:
    """Return the URL of the page for the callers of `selector`, or of the list if no URL can name them."""
    parameter = forms.QUERY_PARAMETER_BY_KIND.get(selector.kind)
    url = build_url("connector", **{parameter: selector.values}) if parameter else ""
    return url if 0 < len(url) <= MAX_URL_LENGTH else build_url("connectors")


_environment = create_environment("gateway.admin.console")
_environment.globals |= {
    "build_url": build_url,
    "formatters": formatters,
    "forms": forms,
    "RESTRICTION_FIELDS": RESTRICTION_FIELDS,
    "build_selector_url": build_selector_url,
    "evidence": evidence,
    "format_block_command": format_block_command,
    "ACTION_LABELS": ACTION_LABELS,
    "OUTCOME_LABELS": OUTCOME_LABELS,
    "COUNT_LABELS": {"live_rows": "Rows read", "calls": "Calls"} | OUTCOME_LABELS,
    "OTHER_CONNECTORS": OTHER_CONNECTORS,
    "MAX_DISTINCT": MAX_DISTINCT,
    "MAX_MESSAGE_LENGTH": MAX_MESSAGE_LENGTH,
    "VERIFICATION_LABELS": VERIFICATION_LABELS,
    "PAGE_SIZE": PAGE_SIZE,
    "STATE_LABELS": STATE_LABELS,
}
_environment.filters |= {
    "format_number": "{:,}".format,
    "format_time_ago": lambda timestamp: formatters.format_time_ago(timestamp, time.time()),
    "get_host": lambda url: urlsplit(url).netloc,
}
_environment.tests["native_uri"] = is_native_uri


def render_template(template: str, values: dict[str, Any]) -> str:
    return _environment.get_template(f"{template}.html").render(values)
