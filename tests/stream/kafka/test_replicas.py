"""Three brokers."""

import confluent_kafka as ck
import pytest

from priorflow.stream.broker import LocalCluster
from tests.stream.kafka.peer import PATIENCE, wait_for
from tests.stream.kafka.service import Service


@pytest.fixture(scope="module")
def cluster(local_kafka, tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("three"), nodes=3) as cluster:
        yield cluster


@pytest.fixture
def service(cluster, tmp_path):
    with Service(cluster.bootstrap_servers, tmp_path, partitions=3) as service:
        service.kafka["shards"] = 3
        yield service


def test_the_services_topics_take_the_clusters_replication(service):
    service.drain()
    for topic in service.config().topics:
        assert {len(p.replicas) for p in service.peer.describe(topic).partitions} == {3}
        assert service.peer.settings(topic)["min.insync.replicas"] == "2"


def test_counts_stay_exact_while_a_broker_dies_and_leaders_move(service, cluster):
    def partitions():
        topics = service.peer.admin.list_topics(timeout=PATIENCE).topics.values()
        return [partition for topic in topics for partition in topic.partitions.values()]

    def publishes():
        sent = service.trials.total()
        service.until(lambda: sum(n for n, *_ in service.counts().values()) > sent)

    service.kafka["commit_interval"] = "1ms"  # so that a commit is nearly always under way
    workers = [service.start(), service.start()]
    service.settled(2)
    coordinator = service.peer.describe("__transaction_state").partitions[0].leader.id
    with service.traffic():
        publishes()
        cluster.kill_node(coordinator)
        wait_for(lambda: all(p.leader != coordinator for p in partitions()))
        publishes()
        cluster.start_node(coordinator)
        wait_for(lambda: all(len(p.isrs) == 3 for p in partitions()))
        service.peer.admin.elect_leaders(ck.ElectionType.PREFERRED).result(PATIENCE)
        wait_for(lambda: all(p.leader == p.replicas[0] for p in partitions()))
        publishes()
    service.caught_up()
    assert not any(worker.result.done() for worker in workers)
