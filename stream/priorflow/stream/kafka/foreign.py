"""Saying, once for each topic, that a reader passes over messages that no worker wrote."""

import logging

from priorflow.stream.columns import Mask
from priorflow.stream.engine.messages import Fetch

log = logging.getLogger(__name__)

# For the whole process, since a reader starts again from the beginning after every outage.
_reported: set[str] = set()


def report_foreign(fetch: Fetch, foreign: Mask, expected: str) -> None:
    """Log where the first foreign message is. Its content may be secret, so it is left out."""
    if foreign.any() and fetch.place.topic not in _reported:
        _reported.add(fetch.place.topic)
        log.warning(
            "passing over offset %d of %s, and any more like it: it is no %s of this config's "
            "models. Check that no other program writes to the topic.",
            fetch.offsets[foreign.argmax()],
            fetch.place,
            expected,
        )
