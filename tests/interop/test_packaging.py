"""The installed package includes every file that `demo` and `init` need."""

import re
import shutil
import subprocess
import venv
from itertools import takewhile
from urllib.request import urlopen

import pytest

from tests.harness import ROOT
from tests.interop.programs import require_program

pytestmark = pytest.mark.timeout(600)


def run_command(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def pip(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pip")
    venv.create(directory, with_pip=True, symlinks=True)
    return directory / "bin" / "pip"


def install_package(pip, directory, *requirements):
    """Install `requirements` in a new virtual environment, and return the path of the gateway's command."""
    venv.create(directory / "venv", symlinks=True)
    options = ("--no-compile", "--constraint", ROOT / "constraints.txt")
    run_command(
        pip, "--python", directory / "venv/bin/python", "install", *options, *requirements, cwd=directory
    )
    return directory / "venv/bin/signalraven-gateway"


def read_site_files(site):
    paths = (path for name in ("config", "sample_data") for path in (site / name).rglob("*"))
    return {path.relative_to(site): path.read_bytes() for path in paths if path.is_file()}


@pytest.fixture
def source(tmp_path):
    """Return a new git repository with a copy of the working tree, without ignored files."""
    git, source = require_program("git"), tmp_path / "source"
    names = run_command(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split(
        "\0"
    )
    for name in filter(lambda name: (ROOT / name).is_file(), names):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / name, source / name)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for arguments in (["init"], ["add", "."], [*author, "commit", "--no-verify", "-m", "Snapshot"]):
        run_command(git, *arguments, cwd=source)
    return source


def build_wheel(pip, source):
    run_command(pip, "wheel", "--no-deps", source, cwd=source.parent)
    return next(source.parent.glob("*.whl"))


def get_git_url(pip, source):
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("get_requirement", [build_wheel, get_git_url])
def test_init_and_demo_work_after_the_source_is_deleted(tmp_path, pip, source, get_requirement):
    command = install_package(pip, tmp_path, get_requirement(pip, source))
    shipped = read_site_files(source)
    shutil.rmtree(source)

    run_command(command, "init", "site", cwd=tmp_path)
    assert read_site_files(tmp_path / "site") == shipped
    assert run_command(command, "check", cwd=tmp_path / "site").startswith("OK: 5 tools")

    with subprocess.Popen(
        [command, "demo", "--port", "0"], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            demo_output = "".join(takewhile(lambda line: "The log follows" not in line, demo.stdout))
            assert set(re.findall(r"  (live|sample|403|401) ", demo_output)) == {
                "live",
                "sample",
                "403",
                "401",
            }
            with urlopen(re.search(r"Open +(\S+)/sign-in", demo_output)[1]) as console:
                assert "Admin token" in console.read().decode()
        finally:
            demo.terminate()
    assert demo.returncode == 0


def test_editable_install_reads_the_checkouts_files(tmp_path, pip, source):
    """The build also copies them into site-packages, where they would go stale."""
    command = install_package(pip, tmp_path, "--editable", source)
    with (source / "config/policy.yaml").open("a") as policy:
        policy.write("# Edited after the install.\n")

    run_command(command, "init", "site", cwd=tmp_path)
    assert read_site_files(tmp_path / "site") == read_site_files(source)
