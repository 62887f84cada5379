"""Runs the fuzz targets on their seeds, and on deterministic mutations of the seeds."""

import json
from urllib.parse import urlencode

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.seeds import (
    APPLICATION,
    ARGUMENTS,
    DEFAULT_HEADERS,
    MESSAGES,
    POLICY,
    QUERIES,
    REGISTRATIONS,
    SEEDS,
)
from tests.fuzz.targets import start_targets

EDGE_CASES = [
    "",
    " ",
    "..",
    "a/b",
    "%2f",
    "\x00",
    "\ud800",
    "1e999",
    "[[1]]",
    "9" * 5000,
    2**64,
    -(10**400),
    1e308,
]
VALUES = st.recursive(
    st.sampled_from(EDGE_CASES)
    | st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    with start_targets(tmp_path_factory.mktemp("fuzz")) as targets:
        yield targets


@st.composite
def mutate_value(draw, value):
    """Return `value` with one element, at any depth, replaced by arbitrary JSON."""
    if not (isinstance(value, dict | list) and value) or draw(st.integers(0, 9)) == 9:
        return draw(VALUES)
    copy = value.copy()
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy[key] = draw(mutate_value(value[key]))
    return copy


@st.composite
def splice_seed(draw, seeds):
    seed = draw(st.sampled_from(seeds))
    start = draw(st.integers(0, len(seed)))
    return seed[:start] + draw(st.binary(max_size=4)) + seed[start + draw(st.integers(0, 4)) :]


def mutate_json(values):
    return st.sampled_from(values).flatmap(mutate_value).map(lambda value: json.dumps(value).encode())


@st.composite
def add_random_header(draw):
    names = [b"Accept", b"Origin", b"traceparent", *(line.partition(b":")[0] for line in DEFAULT_HEADERS)]
    line = draw(st.sampled_from(names)) + b": " + draw(st.binary(max_size=20) | st.text().map(str.encode))
    return b"\n".join([line, *DEFAULT_HEADERS])


STRUCTURED_MUTATIONS = {
    "message": mutate_json(MESSAGES),
    "headers": add_random_header(),
    "guard": st.binary(max_size=20).map(b"/items/".__add__),
    "arguments": mutate_json(ARGUMENTS),
    "query": mutate_json(QUERIES),
    "policy": mutate_json([yaml.load(POLICY, yaml.BaseLoader)]),
    "registration": mutate_json(REGISTRATIONS),
    "application": st.dictionaries(st.sampled_from(list(APPLICATION)), st.text(), max_size=2).map(
        lambda fields: urlencode(APPLICATION | fields).encode()
    ),
}


@pytest.mark.parametrize("name", SEEDS)
def test_every_seed_passes(targets, name):
    for seed in SEEDS[name]:
        targets.get_check(name)(seed)


@pytest.mark.parametrize("name", SEEDS)
@settings(max_examples=200)
@given(data=st.data())
def test_mutated_seeds_pass(targets, name, data):
    targets.get_check(name)(data.draw(STRUCTURED_MUTATIONS[name] | splice_seed(SEEDS[name])))
