"""`init`: copies the bundled config and sample data to a directory."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from gateway.runtime.startup import exit_with_error

BUNDLED_DIRECTORIES = ("config", "sample_data")


def init_directory(
    output_directory: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write.")],
) -> None:
    """Write DIR/config/ and DIR/sample_data/."""
    from gateway.common.files import get_bundled_directory

    targets = [
        output_directory / name / source.name
        for name in BUNDLED_DIRECTORIES
        for source in get_bundled_directory(name).iterdir()
    ]
    if existing_paths := [target for target in targets if target.exists()]:
        exit_with_error(
            f"{existing_paths[0]} already exists, so nothing was written. Choose another directory."
        )
    try:
        for name in BUNDLED_DIRECTORIES:
            shutil.copytree(
                get_bundled_directory(name),
                output_directory / name,
                copy_function=shutil.copyfile,
                dirs_exist_ok=True,
            )
    except OSError as error:
        exit_with_error(f"cannot write to {output_directory}: {error.strerror or error}")
    config_path = output_directory / "config" / "gateway.yaml"
    typer.echo(f"Wrote {output_directory / 'config'} and {output_directory / 'sample_data'}.")
    typer.echo(
        f"Set your addresses in {config_path}, then run: signalraven-gateway check --config {config_path}"
    )
