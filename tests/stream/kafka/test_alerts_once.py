import json
import re

import pytest

from tests.stream.kafka.peer import PATIENCE
from tests.stream.kafka.proxy import END_TXN


@pytest.mark.parametrize("fate", ["aborted", "committed"])
def test_an_alert_comes_once_whatever_becomes_of_its_commit(service, caplog, fate):
    def feed(one_in):
        for event in range(3000):
            service.emit("a", event % one_in == 0)
        service.flush()

    feed(one_in=20)
    service.drain()  # Only the stored state tells the next worker what the rate was.
    proxy = service.proxy()
    trapped = proxy.trap_commit(service.topic("alerts"), END_TXN, answer=fate == "committed")
    service.start(via=proxy)
    feed(one_in=2)
    trap = trapped.result(PATIENCE)
    # Taking up the worker's transactional id fences its producer.
    own_id = re.search(rf"{service.name}\.\w+".encode(), trap.request)[0].decode()
    service.peer.transactional(own_id)
    trap.hang_up()
    service.until(lambda: "starting again from the last commit" in caplog.text)
    feed(one_in=2)
    service.caught_up()
    [alert] = [json.loads(each.value()) for each in service.peer.read(service.topic("alerts"))]
    assert (alert["type"], alert["direction"], alert["n"] // 1000) == ("drift", "up", 3)
    assert not alert["backfill"]
