import pytest


@pytest.fixture
def source(create_worker, tmp_path):
    """A worker on a SQLite file that is not the `location` of the other fixtures."""
    return create_worker(tmp_path / "source" / "gateway.db")
