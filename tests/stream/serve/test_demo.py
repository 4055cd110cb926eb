from contextlib import ExitStack

from priorflow.stream.config import parse
from priorflow.stream.demo.on_kafka import OnKafka
from tests.stream.kafka.peer import Peer


def test_a_demo_with_no_end_does_not_keep_all_its_traffic(local_kafka):
    model = {"kind": "binary", "topic": "t", "value": "v"}
    with ExitStack() as stack:
        demo = OnKafka(parse({"name": "n", "models": {"m": model}}), stack)
        settings = Peer(demo.config.kafka.bootstrap_servers[0]).settings("t")
    assert 0 < int(settings["segment.bytes"]) < int(settings["retention.bytes"]) < 100 << 20
