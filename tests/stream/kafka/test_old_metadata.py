"""Clusters whose Metadata has no topic ids (below version 10) and no permissions (below 8)."""

import json
import uuid
from contextlib import closing

import pytest

from priorflow.stream.kafka.adapter.admin import Admin
from priorflow.stream.kafka.adapter.client import RetriableError
from priorflow.stream.kafka.adapter.reader import Reader
from priorflow.stream.kafka.tail import Tail
from priorflow.stream.serve.backends.cluster import KafkaBackend
from tests.stream.kafka.peer import wait_for
from tests.stream.kafka.proxy import METADATA
from tests.stream.serve.site import client_of


@pytest.mark.parametrize("version", [7, 9])
def test_every_command_works(service, version):
    proxy = service.proxy()
    proxy.newest[METADATA] = version
    service.kafka["bootstrap_servers"] = proxy.address
    with closing(Admin(service.config().kafka)) as admin:
        assert admin.topics([service.input])[service.input].id == ""
    for _ in range(2):  # The second round meets the topics and checkpoints of the first.
        service.feed()
        assert service.cli("check").status == 0
        assert service.cli("run --until-idle").status == 0
        service.assert_exact()
    shown = map(json.loads, service.cli("show --json").out.splitlines())
    assert {record["key"]: record["n"] for record in shown} == service.trials
    export = service.cli("state export")
    assert export.status == 0
    assert all(f'"{key}"' in export.out for key in service.trials)
    with KafkaBackend(service.config()) as backend, client_of(backend) as api:
        wait_for(lambda: api.get("/readyz").is_success)
        assert api.get("/v1/models/rate/posterior?key=k1").json()["n"] == service.trials["k1"]
        assert api.post(f"/v1/events/{service.input}", json={"k": "a", "v": 1}).is_success


@pytest.mark.parametrize("operations", [b"\0\0\0\0", b"\x80\0\0\0"], ids=["empty", "left out"])
def test_an_id_of_zeros_and_no_operations_tell_nothing(service, operations):
    with closing(Admin(service.config().kafka)) as admin:
        real = uuid.UUID(admin.topics([service.input])[service.input].id).bytes
    everything = sum(1 << bit for bit in (3, 4, 5, 6, 7, 8, 10, 11)).to_bytes(4)
    proxy, blanked = service.proxy(), []

    def blank(kind, answer):
        if kind != METADATA or real not in answer:
            return answer
        blanked.append(everything in answer)
        return answer.replace(real, bytes(16)).replace(everything, operations)

    proxy.edit = blank
    with closing(Admin(service.config(proxy).kafka)) as admin:
        assert admin.topics([service.input]) == {service.input: ("", 2, frozenset())}
    assert any(blanked)


def test_a_topic_that_is_made_again_shorter_is_not_followed_from_the_old_offset(service):
    service.without_topic_ids()
    service.feed()
    kafka = service.config().kafka
    with closing(Admin(kafka)) as admin, closing(Reader(kafka)) as reader:
        tail = Tail(admin, reader, [service.input])
        assert sum(len(fetch.offsets) for fetch in tail.fetches()) == 200
        service.peer.delete(service.input)
        service.peer.create(service.input, 2)
        with pytest.raises(RetriableError, match="deleted"):
            tail.fetches()
