"""Receivers have no names, and their URLs are secret, yet each must find its outbox again."""

import hashlib
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from priorflow.stream.config.notify import NotifySettings
from priorflow.stream.notify.outbox import Choice


class Enrolment(Struct, frozen=True):
    """This is all that is stored of a receiver."""

    to: str
    checksum: bytes
    """Two bytes of a slow hash tell URLs apart, and are too few to give one away."""
    choice: Choice
    left: float | None = None
    """The receiver has been missing from the config since this time."""

    @classmethod
    def of(cls, service: str, settings: NotifySettings) -> Enrolment:
        url = settings.url.get_secret_value().encode(errors="replace")
        checksum = hashlib.scrypt(url, salt=service.encode(), n=1 << 13, r=8, p=1, dklen=2)
        models, types = settings.models, settings.types
        choice = Choice(frozenset(models) if models else None, frozenset(types) if types else None)
        return cls(settings.to, checksum, choice)


_LIKENESSES: list[Callable[[Enrolment, Enrolment], bool]] = [
    lambda old, new: old.checksum == new.checksum and old.choice == new.choice,
    lambda old, new: old.checksum == new.checksum,
    lambda old, new: old.left is None and old.choice == new.choice,
    lambda old, new: old.left is None,
]


def match(stored: Mapping[int, Enrolment], configured: Sequence[Enrolment]) -> dict[int, int]:
    """Map the index of each configured receiver to the likest stored one of its kind, if any."""
    found: dict[int, int] = {}
    for alike in _LIKENESSES:
        for index, new in enumerate(configured):
            for number, old in sorted(stored.items()):
                free = index not in found and number not in found.values()
                if free and old.to == new.to and alike(old, new):
                    found[index] = number
    return found
