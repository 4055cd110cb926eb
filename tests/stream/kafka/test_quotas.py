"""A cluster that takes writes slowly."""

from contextlib import closing

import pytest
from kafka import KafkaAdminClient
from kafka.protocol.admin import AlterClientQuotasRequest

from priorflow.stream.kafka.worker import worker as worker_module

QUOTA = 256 << 10


@pytest.fixture
def throttled(hasty):
    with closing(KafkaAdminClient(bootstrap_servers=hasty.peer.address)) as admin:
        set_quota(admin, QUOTA)
        yield hasty
        set_quota(admin, None)


def set_quota(admin, rate):
    entity, change = [("client-id", "priorflow")], [("producer_byte_rate", rate or 0, not rate)]
    request = AlterClientQuotasRequest(entries=[(entity, change)], validate_only=False)
    [answer] = admin._manager.run(admin._manager.send, request).entries
    assert answer.error_code == 0


def test_a_backlog_that_no_one_transaction_can_hold_is_published(throttled, caplog, monkeypatch):
    monkeypatch.setattr(worker_module, "TRANSACTION_SECONDS", 3)
    for number in range(15_000):  # About 8 MB, of which the quota's first burst takes a third.
        throttled.emit(f"k{number}", partition=number % 2)
    throttled.flush()
    throttled.drain()
    throttled.assert_exact()
    assert "timed out" in caplog.text and "throttled" in caplog.text
