"""An alert is put as one plain sentence, for people."""

from collections.abc import Mapping
from typing import Any

from priorflow.stream.notify.alert import moment
from priorflow.stream.notify.text import inert, quoted

Fields = Mapping[str, Any]

_MOST_MOVES = 3


def sentence(alert: Fields) -> str:
    """Word an alert, given as its JSON object. One of an unknown type or shape is only named.

    >>> sentence({"model": "errors", "key": "eu", "type": "drift", "before": 0.02, "after": 0.5})
    'errors “eu”: the rate rose to 50%, where 2% was expected.'
    """
    key = alert.get("key")
    parts = [] if key is None else [key] if isinstance(key, str) else key
    subject = f"{inert(alert['model'])} {' / '.join(map(quoted, parts))}".rstrip()
    try:
        news = _news(alert)
    except LookupError, TypeError, ValueError, AttributeError, OverflowError:
        news = f"an alert of type {quoted(alert['type'])} was raised"
    return f"{subject}: {news}."


def _news(alert: Fields) -> str:
    match alert["type"]:
        case "drift" if "categories" in alert:
            return f"the mix changed{_since(alert)}: {_moves(alert['categories'])}"
        case "drift":
            return f"{_measure(alert)} {_move(alert)}{_since(alert)}"
        case "threshold":
            side = {"up": "above", "down": "below"}.get(alert.get("direction", ""), "past")
            rate = _percent(alert["probability"])
            return f"{_measure(alert)} is {rate}, {side} {_line(alert)}{_since(alert)}"
        case "silence":
            return f"no event has come{_since(alert, ' since') or ' for unusually long'}"
        case "resolved" | "recovered":
            return _closing(alert)
        case "new_category":
            return f"the category {quoted(alert['category'])} appeared for the first time"
        case "winner":
            return f"the arm {quoted(alert['arm'])} is the winner"
        case "winner_withdrawn":
            return "the winner was withdrawn"
        case "sample_ratio":
            return "the arms' traffic does not fit the split"
        case "command":
            return "a command was carried out"
    raise LookupError


def _closing(alert: Fields) -> str:
    if alert.get("outcome") == "unwatched":
        closed = quoted(alert.get("closes", "threshold"))
        arm = f" of the arm {quoted(alert['arm'])}" if "arm" in alert else ""
        return f"the {closed} incident{arm} is closed, since it is no longer watched"
    if alert.get("closes") == "silence":
        return "events are coming again"
    if alert["type"] == "recovered":
        state = f"is back within {_line(alert)}"
        if alert.get("probability") is not None:
            state += f", at {_percent(alert['probability'])}"
    elif alert["outcome"] == "new_level":
        state = "has settled at a new level"
    else:
        state = "is back to what is expected"
    worst = "" if alert.get("peak") is None else f", after {_percent(alert['peak'])} at its worst"
    return f"{_measure(alert)} {state}{worst}"


def _measure(alert: Fields) -> str:
    if "category" in alert:
        return f"the share of {quoted(alert['category'])}"
    return f"the rate of the arm {quoted(alert['arm'])}" if "arm" in alert else "the rate"


def _line(alert: Fields) -> str:
    return f"its line of {_percent(alert['line'])}" if "line" in alert else "its line"


def _move(move: Fields) -> str:
    verb = "rose" if move["after"] > move["before"] else "fell"
    return f"{verb} to {_percent(move['after'])}, where {_percent(move['before'])} was expected"


def _moves(moves: Mapping[str, Fields]) -> str:
    names = sorted(moves, key=lambda name: -abs(moves[name]["after"] - moves[name]["before"]))
    told = [f"{quoted(name)} {_move(moves[name])}" for name in names[:_MOST_MOVES]]
    rest = len(names) - len(told)
    return "; ".join([*told, f"{rest} more moved"] if rest else told)


def _since(alert: Fields, lead: str = ", since") -> str:
    since = moment(alert.get("since"))
    return f"{lead} {since:%Y-%m-%d %H:%M} UTC" if since else ""


def _percent(share: float) -> str:
    """Give three digits, or enough to tell a rate such as 99.95% from 100%."""
    digits = 5 if 0.99 < share < 1 else 3
    return f"{float(f'{100.0 * share:.{digits}g}'):f}".rstrip("0").rstrip(".") + "%"
