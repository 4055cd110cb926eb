"""Messages that other programs might put on the topics of a service with the model `rate`."""

import json

from tests.stream.kafka.peer import PATIENCE

KEY = b'["rate","k1"]'
HEAD = {"model": "rate", "key": "k1", "n": 0, "time": "2027-01-01T00:00:00Z"}
POSTERIOR = HEAD | {
    "kind": "binary", "alpha": 1.0, "beta": 1.0, "probability": 0.5, "variance": 1 / 12,
    "predictive_variance": 0.25, "interval": [0.025, 0.975], "ml": None, "map": None,
}  # fmt: skip
ALERT = HEAD | {"type": "threshold", "probability": 0.5}
REJECTION = {"model": "rate", "source": "topic", "reason": "secret"}

DEEP = b"[" * 450_000 + b"]" * 450_000  # past any stack, and within a Kafka message
JUNK = [b'{"test":"pager"}', b"secret", b"\xff\xfe", b"", b"null", b"[]", b"{", b"{}\n{}", DEEP]


def spelt(record, further=b""):
    return json.dumps(record).encode()[:-1] + further + b"}"


def mistyped(record):
    """Return the record with each field left out, and with each as a value that none may have."""
    return [
        *(spelt({k: v for k, v in record.items() if k != name}) for name in record),
        *(spelt(record | {name: {"secret": True}}) for name in record),
        spelt(record | {"model": "secret"}),
        spelt(record) * 2,
        spelt(record, b',"more":' + DEEP),
    ]


def unsafe(record):
    """Return forms of the record that would trip up whoever is handed them."""
    nested = b"[" * 900 + b"]" * 900
    further = [b'"\xff"', b'"\\ud800"', b"1e999", nested, nested + b',"more":0']
    changes = [{"key": ["k1"]}, {"key": None}, {"time": "secret"}, {"n": -1}, {"n": 10**400}]
    return [
        *(spelt(record, b',"more":' + each) for each in further),
        *(spelt(record | each) for each in changes),
    ]


LOOK_ALIKE_KEYS = [
    None, b"", b"secret", b'["rate",', b'["rate",]', b'["rate", "k1"]', b'["rate","\\u006b1"]',
    b'["rate","k1"}', b'["rate","k1"]]', b'["rate","k1","x"]', b'["rate",["k1"]]', b'["rate",7]',
    b'["rate",null]', b'["rate","\xff"]', b'["rate",' + DEEP + b"]", b'["secret","k1"]',
]  # fmt: skip
POSTERIORS = [
    *((KEY, value) for value in [*JUNK, *mistyped(POSTERIOR), *unsafe(POSTERIOR)]),
    *((key, value) for key in LOOK_ALIKE_KEYS for value in (spelt(POSTERIOR), None)),
    (KEY, spelt(POSTERIOR | {"kind": "bandit"})),
    (KEY, spelt(POSTERIOR | {"key": "k2"})),
    (KEY, spelt(POSTERIOR | {"interval": [0.5]})),
]
ALERTS = [
    None, *JUNK, *mistyped(ALERT), *unsafe(ALERT),
    *(spelt(ALERT | {"type": kind}) for kind in ("", "drift", "new_category", "winner")),
    spelt(ALERT | {"type": "winner", "arm": 7}),
    spelt(ALERT | {"type": "drift", "categories": {"a": None}}),
    spelt(ALERT | {"type": "drift", "direction": "up", "before": 0, "after": 1, "arm": 7}),
]  # fmt: skip
REJECTIONS = [None, *JUNK, *mistyped(REJECTION)]


def scatter(service):
    """Put them all on the service's topics, in each partition."""
    # A compacted topic would refuse the messages with no key.
    service.peer.alter(service.topic("posteriors"), {"cleanup.policy": "delete"})
    errors = []
    producer = service.peer.producer({"on_delivery": lambda error, _: errors.append(error)})
    for partition in range(service.kafka["shards"]):
        for key, value in POSTERIORS:
            producer.produce(service.topic("posteriors"), value, key, partition)
    for role, values in (("alerts", ALERTS), ("rejected", REJECTIONS)):
        for value in values:
            producer.produce(service.topic(role), value)
    assert producer.flush(PATIENCE) == 0
    assert set(errors) == {None}
