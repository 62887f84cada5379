"""Enables tracing if the standard OTEL_* variables configure it. Otherwise the SDK is never imported."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import structlog

if TYPE_CHECKING:
    from gateway.telemetry.spans import Tracer

FLUSH_SECONDS = 1.0

tracer: "Tracer | None" = None
"""None while tracing is off. Read it as `tracing.tracer`, because an imported copy would stay None."""


@contextmanager
def enable_tracing() -> Iterator[None]:
    """Set `tracer` within the context. Each worker enters it after forking and configuring its log."""
    global tracer
    tracer = _create_tracer()
    try:
        yield
    finally:
        if tracer:
            # The SDK's shutdown waits 30 s for an unresponsive collector, and has no timeout parameter.
            flush_thread = threading.Thread(target=tracer.shutdown, name="traces", daemon=True)
            flush_thread.start()
            flush_thread.join(FLUSH_SECONDS)
        tracer = None


def _create_tracer() -> "Tracer | None":
    """Return a tracer, or None if tracing is disabled or misconfigured.

    A platform may set OTEL_* for every container, so an invalid value is logged and is not fatal.
    """
    exporter = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower()
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true" or exporter == "none"
    if is_disabled or not (exporter or _get_otlp_setting("ENDPOINT")):
        return None
    if exporter not in ("", "otlp"):
        problem = "OTEL_TRACES_EXPORTER must be otlp or none."
    elif _get_otlp_setting("PROTOCOL") not in ("", "http/protobuf"):
        problem = "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, which collectors take on port 4318."
    else:
        try:
            from gateway.telemetry.spans import Tracer

            return Tracer()
        except ImportError:
            problem = "Install the gateway with its otel extra."
        except ValueError as error:
            problem = f"An OTEL_* variable is invalid: {error}"
    structlog.get_logger().error("tracing_unavailable", detail=problem)
    return None


def _get_otlp_setting(name: str) -> str:
    traces_variable, general_variable = f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    return (os.environ.get(traces_variable) or os.environ.get(general_variable, "")).strip()
