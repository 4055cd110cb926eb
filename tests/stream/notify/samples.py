"""These make alerts as workers publish them."""

import uuid

SINCE = "2026-03-01T12:00:00.000Z"


def alert(type, key="eu", model="rate", backfill=False, **fields):
    head = {"model": model, "key": key, "time": "2026-03-01T12:03:00.000Z", "n": 100}
    return head | {"id": uuid.uuid4().hex, "backfill": backfill, "type": type} | fields


def old_style(type, **fields):
    made = alert(type, **fields)
    return {name: value for name, value in made.items() if name not in ("id", "backfill")}


def drift(incident="a1", **fields):
    moved = {"direction": "up", "before": 0.02, "after": 0.5}
    return alert("drift", incident=incident, **{"since": SINCE} | moved | fields)


def resolved(incident="a1", **fields):
    ended = {"closes": "drift", "outcome": "back", "peak": 0.54}
    return alert("resolved", incident=incident, since=SINCE, **ended | fields)


def threshold(incident="b1", **fields):
    crossed = {"line": 0.05, "direction": "up", "probability": 0.4}
    return alert("threshold", incident=incident, since=SINCE, **crossed | fields)
