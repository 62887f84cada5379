"""The `signalraven-gateway` command."""

import atexit
import gc
import sys
from pathlib import Path


def main() -> None:
    """Run the CLI. A plain `serve` does not import typer, which would add 5 MB to the resident memory."""
    match sys.argv[1:]:
        case ["serve"] | ["serve", "--config", _]:
            from gateway.runtime.serve import serve_from_config
            from gateway.runtime.startup import DEFAULT_CONFIG

            serve_from_config(Path(sys.argv[3]) if sys.argv[3:] else DEFAULT_CONFIG)
        case arguments:
            if arguments[:1] in (["usage"], ["clients"]):
                _reduce_startup_time()
            from gateway.cli import app

            app(prog_name="signalraven-gateway")


def _reduce_startup_time() -> None:
    """For a short command that does not use Rich. Together these save 40% of its CPU time."""
    sys.modules.setdefault("rich", None)  # type: ignore[arg-type]  # structlog imports it if it can.
    gc.set_threshold(200_000)  # Imports create almost no garbage.
    atexit.register(gc.freeze)


if __name__ == "__main__":
    main()
