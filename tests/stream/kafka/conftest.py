import pytest

from priorflow.stream.broker import LocalCluster
from tests.stream.kafka.service import Service

_HASTY = {
    "log.cleaner.backoff.ms": 100,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 250,
}


@pytest.fixture(scope="package")
def hasty_cluster(local_kafka, tmp_path_factory):
    """One node that compacts and times transactions out at once. Tests may restart it."""
    with LocalCluster(tmp_path_factory.mktemp("hasty"), settings=_HASTY) as cluster:
        yield cluster


@pytest.fixture
def hasty(hasty_cluster, tmp_path):
    with Service(hasty_cluster.bootstrap_servers, tmp_path) as service:
        yield service
