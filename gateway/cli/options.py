"""The options that the commands share."""

from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[Path, typer.Option("--config", metavar="FILE", help="The gateway's config file.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
