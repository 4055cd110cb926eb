"""Crashes, pauses and rebalances at the worst moments. The counts stay exact."""

import logging
import re
import signal
import threading
import time
from contextlib import ExitStack, suppress

import pytest

from priorflow.stream.engine.tasks import Tasks
from priorflow.stream.kafka.worker import worker as worker_module
from priorflow.stream.kafka.worker.session import Rebalancing, Session
from priorflow.stream.models import models_of
from tests.stream.kafka.peer import PATIENCE, wait_for
from tests.stream.kafka.proxy import (
    ADD_OFFSETS,
    ADD_PARTITIONS,
    COMMIT_OFFSETS,
    END_TXN,
    FETCH,
    PRODUCE,
)
from tests.stream.kafka.service import Service

# The worker dies before it hears the answer to this request.
STEPS = {
    "begun": ADD_PARTITIONS,
    "records written": PRODUCE,
    "group added": ADD_OFFSETS,
    "offsets written": COMMIT_OFFSETS,
    "committed": END_TXN,
}
# The first commit of all, one that shuffles events, and one that publishes them.
COMMITS = {"first": "control", "source's": "shuffle", "shard's": "posteriors"}


@pytest.fixture(scope="module")
def killed(hasty_cluster, tmp_path_factory):
    """A service for each moment. They wait side by side for their transactions to time out."""
    services = {}
    with ExitStack() as stack:
        for commit, role in COMMITS.items():
            for step, kind in STEPS.items():
                service = Service(hasty_cluster.bootstrap_servers, tmp_path_factory.mktemp("kill"))
                services[commit, step] = stack.enter_context(service)
                service.feed()
                if commit != "first":
                    service.drain()
                    service.feed()
                proxy = service.proxy()
                trapped = proxy.trap_commit(service.topic(role), kind, answer=True)
                process = service.spawn(via=proxy)
                trapped.result(PATIENCE)
                process.kill()
                process.wait()
                proxy.close()
        yield services


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("commit", COMMITS)
def test_kill_9_at_each_step_of_a_commit(killed, commit, step):
    service = killed[commit, step]
    service.feed()
    service.drain()
    service.assert_exact()


@pytest.mark.parametrize("role", ["shuffle", "posteriors"])
@pytest.mark.parametrize("fate", ["aborted", "committed"])
def test_a_commit_that_reports_failure_counts_nothing_twice(service, caplog, role, fate):
    proxy = service.proxy()
    service.start(via=proxy)
    service.feed()
    service.caught_up()
    trapped = proxy.trap_commit(service.topic(role), END_TXN, answer=fate == "committed")
    service.feed()
    trap = trapped.result(PATIENCE)
    # Taking up the worker's transactional id fences its producer.
    service.peer.transactional(
        re.search(rf"{service.name}\.\w+".encode(), trap.request)[0].decode()
    )
    trap.hang_up()
    service.until(lambda: "starting again from the last commit" in caplog.text)
    service.feed()
    service.caught_up()


@pytest.mark.parametrize("role", ["shuffle", "posteriors"])
def test_a_paused_worker_is_fenced_once_its_work_has_moved(service, role):
    proxy = service.proxy()
    paused = service.spawn(via=proxy)
    service.feed()
    service.caught_up()
    # Kafka has not heard of this transaction, so no time-out can end it: only the group can.
    trap = proxy.trap(ADD_PARTITIONS, service.topic(role))
    service.feed()
    trap.wait()
    paused.send_signal(signal.SIGSTOP)
    service.peer.evict(service.name)
    service.start()
    service.feed()
    service.caught_up()
    trap.release()
    paused.send_signal(signal.SIGCONT)
    service.settled(2)
    service.feed()
    service.caught_up()
    paused.terminate()
    assert "starting again from the last commit" in paused.communicate(timeout=PATIENCE)[1]


def test_a_shard_that_moves_twice_waits_for_its_first_owners_commit(service, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "priorflow")
    monkeypatch.setattr(worker_module, "TRANSACTION_SECONDS", PATIENCE)
    proxy = service.proxy()
    first = service.start(via=proxy)
    service.feed()
    service.caught_up()
    trapped = proxy.trap_commit(service.topic("posteriors"), END_TXN)
    service.feed(1)  # With more, a source might share the commit, and keep workers from starting.
    trap = trapped.result(PATIENCE)
    first.worker.stop()
    service.peer.evict(service.name)
    caplog.clear()
    second = service.start()
    service.settled(1)
    second.stop()
    third = service.start()
    service.settled(1)
    service.feed()
    time.sleep(1)
    # It has its partitions, and is asking for offsets that the first owner's transaction holds.
    assert (third.stats.problem(), third.result.done()) == ("joining the group", False)
    assert "restored" not in caplog.text
    trap.release()
    service.caught_up()
    assert "restored shards [0, 1]" in caplog.text


def test_a_rebalance_in_the_middle_of_a_restore_leaves_no_partial_state(service):
    keys = [f"key-{number:0200}" for number in range(20_000)]
    for key in keys:
        service.emit(key)
    service.flush()
    service.drain()
    proxy, fetched, go_on = service.proxy(), [], threading.Event()
    service.callback(go_on.set)

    def stall(kind, answer):
        if kind == FETCH and b'["rate","key-' in answer:
            fetched.append(len(answer))
            if len(fetched) == 2:
                go_on.wait(PATIENCE)
        return answer

    proxy.edit = stall
    service.start(via=proxy)
    service.until(lambda: len(fetched) == 2)
    service.start()
    service.settled(2)
    go_on.set()
    for key in keys:
        service.emit(key)
    service.flush()
    service.caught_up()


def test_a_join_that_is_cut_short_leaves_no_shard_to_commit(service, monkeypatch):
    """Kafka checks a commit's generation, but not whose partitions it names."""
    config = service.config()
    tasks = Tasks(config, models_of(config))
    with Session(tasks, service.name, PATIENCE, threading.Event()) as session:
        session.restore_shards(session.join())
        assert len(tasks.shards) == 2
        service.start()
        wait_for(lambda: not session.member.stable)

        def interrupted(*_):
            raise Rebalancing

        monkeypatch.setattr(session.member, "committed", interrupted)
        with suppress(Rebalancing):
            session.join()
        assert not tasks.commit().offsets


def test_compacted_state_that_ends_in_markers_is_restored_whole(hasty):
    hasty.drain()
    topics = [hasty.topic("state"), hasty.topic("control")]
    eager = {"segment.ms": "50", "delete.retention.ms": "0", "min.cleanable.dirty.ratio": "0.0"}
    for topic in topics:
        hasty.peer.alter(topic, eager)
    worker = hasty.start()
    for keys in (50, 20, 5, 5):
        hasty.feed(keys=keys)
        hasty.caught_up()
    worker.stop()
    producer = hasty.peer.transactional(hasty.name)

    def compacted():
        for topic, partition in [(topics[0], 0), (topics[0], 1), (topics[1], 0)]:
            producer.produce(topic, b"never committed", b"checkpoint", partition)
        producer.flush(PATIENCE)
        producer.abort_transaction(PATIENCE)
        producer.begin_transaction()
        found = [(m.topic(), m.partition(), m.key()) for t in topics for m in hasty.peer.read(t)]
        return len(found) == len(set(found))

    wait_for(compacted)
    hasty.feed(keys=50)
    hasty.drain()
    hasty.assert_exact()
