"""Installs virtual environments under .tools/bench. The gateway's is editable, so it runs the checkout."""

import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]
PEERS_DIRECTORY = ROOT / "bench/peers"
TOOLS_DIRECTORY = ROOT / ".tools/bench"


def run_command(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@dataclass(frozen=True, order=True)
class Interpreter:
    release: tuple[int, ...]
    program: str

    @classmethod
    def from_program(cls, program: str) -> "Interpreter":
        release = run_command(program, "-c", "import sys; print(*sys.version_info[:3])")
        return cls(tuple(map(int, release.split())), program)

    def __str__(self) -> str:
        return ".".join(map(str, self.release))

    @cache  # noqa: B019  The few instances last for the whole run.
    def install_gateway(self) -> Path:
        pins = ROOT / "constraints.txt"
        fingerprint = pins.read_text() + (ROOT / "pyproject.toml").read_text() + str(ROOT.resolve())
        bin_directory = self._install_environment(
            "gateway", fingerprint, "--constraint", pins, "--editable", ROOT
        )
        # Precompile as a wheel install does. Otherwise, under PYTHONDONTWRITEBYTECODE, every start compiles.
        run_command(bin_directory / "python", "-m", "compileall", "-q", ROOT / "gateway")
        return bin_directory / "signalraven-gateway"

    def install_peers(self) -> Path:
        pins = PEERS_DIRECTORY / "requirements.txt"
        return self._install_environment("peers", pins.read_text(), "--requirement", pins) / "python"

    def install_profiler(self) -> Path:
        pin = "py-spy==0.4.4"
        return self._install_environment("profiler", pin, pin) / "py-spy"

    def _install_environment(self, name: str, fingerprint: str, *arguments: str | Path) -> Path:
        """Return the environment's bin directory. Reinstall it if `fingerprint` has changed."""
        directory = TOOLS_DIRECTORY / f"{name}-{self}"
        fingerprint_path = directory / "installed"
        if not fingerprint_path.exists() or fingerprint_path.read_text() != fingerprint:
            print(f"Installing {directory.relative_to(ROOT)} ...", file=sys.stderr)
            run_command(self.program, "-m", "venv", directory)
            run_command(
                directory / "bin/pip", "install", "--quiet", "--disable-pip-version-check", *arguments
            )
            fingerprint_path.write_text(fingerprint)
        return directory / "bin"
