"""Logs one line per event, as JSON or, on a terminal, in colour. Both formats escape callers' text."""

import logging
import time
import traceback
from collections.abc import Awaitable, Callable, MutableMapping
from datetime import UTC, datetime
from typing import Any

import orjson
import structlog

from gateway.telemetry.writer import LineWriter

Event = MutableMapping[str, Any]

_JSON_OPTIONS = orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z
_throttle_state: dict[tuple[str, str], tuple[float, int]] = {}


def _render_json(line: Event) -> bytes:
    return orjson.dumps(line, str, _JSON_OPTIONS)


class _Output:
    """The log's writer and format. Audit lines are discarded until `configure_logging` is called."""

    writer: LineWriter | None = None
    render: Callable[[Event], bytes] = _render_json


def configure_logging(writer: LineWriter, *, terminal: bool = False) -> None:
    console = structlog.dev.ConsoleRenderer(repr_native_str=True, sort_keys=False, pad_event_to=16)

    def render_console(line: Event) -> bytes:
        return f"{console(None, line['level'], {**line, 'timestamp': time.strftime('%H:%M:%S')})}\n".encode()

    def render(_logger: object, level: str, event: Event) -> bytes:
        return _Output.render({"timestamp": datetime.now(UTC), "level": level, **event})

    _Output.writer, _Output.render = writer, render_console if terminal else _render_json
    structlog.configure(
        processors=[render],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda *_: writer,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryHandler()], force=True)


def write_audit_line(line: Event, essential: bool) -> None:
    """Write `line`, which must include `timestamp` and `level`. Bypass structlog, which copies it four times.

    When the log's reader stalls, `essential` lines are the last to be dropped.
    """
    if _Output.writer:
        _Output.writer.write(_Output.render(line), essential)


def require_flush() -> None:
    """Make responses wait until the lines logged so far are written."""
    if _Output.writer:
        _Output.writer.require_flush()


def get_pending_flush() -> Awaitable[None] | None:
    """Return what a response must await before it is sent, or None."""
    return _Output.writer.get_pending_flush() if _Output.writer else None


def get_write_delay() -> float:
    return _Output.writer.delay if _Output.writer else 0


def warn_throttled(event: str, reason: str, **fields: Any) -> None:
    """Log at most one line per second for each `event` and `reason`, which callers or outages can repeat."""
    now = time.monotonic()
    suppress_until, suppressed_count = _throttle_state.get((event, reason), (now, 0))
    if now < suppress_until:
        _throttle_state[event, reason] = (suppress_until, suppressed_count + 1)
    else:
        _throttle_state[event, reason] = (now + 1, 0)
        structlog.get_logger().warning(event, reason=reason, suppressed=suppressed_count, **fields)


def report_bug(error: BaseException, **fields: Any) -> None:
    structlog.get_logger().error("internal_error", **fields, **get_error_location(error))


def get_error_location(error: BaseException) -> dict[str, Any]:
    """Return the type and last frames of `error`, but not its message, which may hold a token or data."""
    frames = traceback.extract_tb(error.__traceback__)[-6:]
    return {"error": type(error).__name__, "at": [f"{frame.filename}:{frame.lineno}" for frame in frames]}


class _LibraryHandler(logging.Handler):
    """Forwards the `logging` records of libraries to the gateway's log."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        # This logger quotes a malformed OTEL_EXPORTER_OTLP_HEADERS, which holds the collector's key.
        text = str(record.msg) if record.name == "opentelemetry.util.re" else record.getMessage()
        message = text.partition("\n")[0][:200]
        warn_throttled(
            "library_warning", record.name, message=message, **(get_error_location(error) if error else {})
        )
