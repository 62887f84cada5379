"""Imports count each call once, whichever stores served it and in whatever order they are merged."""

import random
from collections import Counter

import pytest

from gateway.state.usage.counts import Counts
from tests.state.backup.helpers import export_bytes, import_bytes
from tests.state.usage.helpers import TODAY, get_counts, record_call


@pytest.mark.parametrize("workspace", ["ws_alder", "ws_birch"])
async def test_the_calls_of_two_stores_on_one_day_are_added(source, worker, store, workspace):
    for each, name in ((source, "ws_alder"), (worker, workspace)):
        record_call(each, rows=5, workspace=name)
        await each.flush()
    backup = await export_bytes(source.store)

    await import_bytes(store, backup)

    assert await import_bytes(store, backup) == {}
    assert await get_counts(store, "connector") == {"acme": Counts(2, 10)}
    assert sum(each.live for each in (await get_counts(store, "workspace")).values()) == 2


@pytest.mark.parametrize("seed", range(3))
async def test_any_order_of_calls_and_imports_is_exact(source, worker, create_worker, tmp_path, seed):
    generator, workers = random.Random(seed), [source, worker, create_worker(tmp_path / "third.db")]
    known_calls, backups = {each: set() for each in workers}, []
    for call_id in range(60):
        each = generator.choice(workers)
        if backups and generator.random() < 0.5:
            backup, calls = generator.choice(backups)
            await import_bytes(each.store, backup)
            known_calls[each] |= calls
        else:
            workspace = generator.choice(["ws_alder", "ws_birch"])
            record_call(each, rows=2, workspace=workspace)
            await each.flush()
            known_calls[each].add((call_id, workspace))
        backups.append((await export_bytes(each.store), set(known_calls[each])))

        expected = Counter(workspace for _, workspace in known_calls[each])
        assert await get_counts(each.store, "workspace", since=TODAY) == {
            workspace: Counts(count, 2 * count) for workspace, count in expected.items()
        }
        assert (await get_counts(each.store, "connector", since=TODAY))["acme"].live == expected.total()
