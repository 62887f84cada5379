"""Mutates gateway/auth and gateway/policy in a copy of the project, and checks the surviving mutants.

It fails unless the survivors are exactly those of equivalent.toml. Arguments such as `gateway.policy.*`
select a subset of the mutants, and then only unlisted survivors fail the run. mutmut mutates the bodies of
properties and undecorated functions, but not constants; setup.cfg lists the exclusions.
"""

# ruff: noqa: T201  It is a script, and prints its findings.
import ast
import os
import shutil
import sys
import tempfile
import tomllib
from collections import defaultdict
from contextlib import chdir
from pathlib import Path

import pytest
from mutmut.configuration import config
from mutmut.mutation.diff_apply import get_diff_for_mutant
from plugin import MutationPlugin

MUTATION_DIRECTORY = Path(__file__).resolve().parent
ROOT = MUTATION_DIRECTORY.parents[1]


def copy_project(destination):
    for name in ("gateway", "tests", "config", "docs", "sample_data"):
        shutil.copytree(
            ROOT / name, destination / name, ignore=shutil.ignore_patterns("node_modules", "__pycache__")
        )
    for file in (ROOT / "pyproject.toml", MUTATION_DIRECTORY / "setup.cfg"):
        shutil.copy(file, destination)
    for package in ("auth", "policy"):
        for file in (destination / "gateway" / package).glob("*.py"):
            file.write_text(undecorate_properties(file.read_text("utf-8")), "utf-8")


def undecorate_properties(source):
    """Rewrite each `@property` as `name = property(name)`, because mutmut skips decorated functions."""
    lines = source.splitlines(keepends=True)
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.FunctionDef(decorator_list=[ast.Name("property" | "cached_property") as decorator]):
                lines[decorator.lineno - 1] = ""
                indent = " " * node.col_offset
                lines[node.end_lineno - 1] += f"{indent}{node.name} = {decorator.id}({node.name})\n"
    return "".join(lines)


def generate_mutants(patterns):
    """Write the mutated project to ./mutants, and return the selected mutants' names by function."""
    from mutmut import __main__ as mutmut  # The import reads ./setup.cfg.

    mutmut.copy_src_dir()
    mutmut.copy_also_copy_files()
    mutmut.setup_source_paths()
    mutmut.create_mutants(os.cpu_count())
    mutants_by_function = defaultdict(list)
    for _, name, _ in mutmut.collect_source_file_mutation_data(mutant_names=patterns)[0]:
        mutants_by_function[name.rpartition("__mutmut_")[0]].append(name)
    return mutants_by_function


def describe_mutant(mutant):
    """Return the function and the line before and after mutation. Unlike the id, other edits keep these."""
    function = mutant.rpartition("__mutmut_")[0].replace(".xǁ", ".").replace("ǁ", ".").replace(".x_", ".")
    lines = get_diff_for_mutant(mutant).splitlines()[2:]
    before, after = (" ".join(line[1:].strip() for line in lines if line[0] == sign) for sign in "-+")
    return function.removeprefix("gateway."), before, after


def main(patterns):
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        copy_project(Path(directory))
        mutants_by_function = generate_mutants(patterns)
        plugin = MutationPlugin(mutants_by_function)
        with chdir("mutants"):
            arguments = [*config().pytest_add_cli_args, *config().pytest_add_cli_args_test_selection]
            if exit_code := pytest.main(arguments, [plugin]):
                return exit_code
        survivors = {name: describe_mutant(name) for name in plugin.survivors}

    groups = tomllib.loads((MUTATION_DIRECTORY / "equivalent.toml").read_text("utf-8"))["equivalent"]
    equivalent = {(group["in"], group["line"], after) for group in groups for after in group["becomes"]}
    unexplained = {name: mutation for name, mutation in survivors.items() if mutation not in equivalent}
    obsolete = set() if patterns else equivalent - set(survivors.values())
    for name, mutation in unexplained.items():
        print(f"{name} survived:", *mutation, sep="\n    ")
    for mutation in sorted(obsolete):
        print("no longer a survivor, so remove it from equivalent.toml:", *mutation, sep="\n    ")
    mutant_count = sum(map(len, mutants_by_function.values()))
    counts = f"{mutant_count - len(survivors)} killed, {len(survivors) - len(unexplained)} equivalent"
    print(f"{mutant_count} mutants: {counts}, {len(unexplained)} unexplained")
    return 1 if unexplained or obsolete else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
