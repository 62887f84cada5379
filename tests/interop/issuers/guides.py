"""Reads settings from the guides in docs/, so that the tests verify the documented values."""

import re

import yaml

from tests.harness import ROOT


def read_code_block(guide, language):
    """Return the first `language` code block of the page `guide`."""
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / guide).read_text(), re.DOTALL)[1]


def parse_code_block(guide, language):
    """Parse the first `language` code block (YAML or JSON) of the page `guide`."""
    return yaml.safe_load(read_code_block(guide, language))
