import pytest

from gateway.state import confirm, limiter
from tests.helpers import open_store
from tests.state.helpers import Replica, Worker


@pytest.fixture(autouse=True)
def _long_timeouts(monkeypatch):
    """Raise the timeouts: under load a healthy store can be slow, and the limiter would count locally."""
    monkeypatch.setattr(limiter, "LEASE_TIMEOUT_SECONDS", 10)
    monkeypatch.setattr(limiter, "RETRY_SECONDS", 0.01)
    monkeypatch.setattr(confirm, "TIMEOUT_SECONDS", 30)


@pytest.fixture
def sqlite_path(tmp_path):
    return tmp_path / "state" / "gateway.db"


@pytest.fixture(params=["sqlite", "redis"])
def location(request, sqlite_path):
    return sqlite_path if request.param == "sqlite" else request.getfixturevalue("valkey").url


@pytest.fixture
async def create_worker():
    """Return a factory of workers, each with its own connection to a location."""
    workers = []

    def create_worker(location):
        workers.append(Worker(open_store(location)))
        return workers[-1]

    yield create_worker
    for worker in workers:
        await worker.store.close()


@pytest.fixture
def worker(create_worker, location):
    return create_worker(location)


@pytest.fixture
def worker_on_valkey(create_worker, valkey):
    return create_worker(valkey.url)


@pytest.fixture
def store(worker):
    """A store connection, as a command or the console has."""
    return worker.store


@pytest.fixture
async def start_replica(create_worker):
    """Return a factory of started replicas, each with its own connection to a location."""
    replicas = []

    async def start_replica(location):
        replicas.append(Replica(create_worker(location).store))
        await replicas[-1].synchronizer.start()
        return replicas[-1]

    yield start_replica
    for replica in replicas:
        await replica.stop()
