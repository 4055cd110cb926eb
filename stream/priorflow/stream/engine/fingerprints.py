"""Fingerprints keep apart the evidence that was learned under different settings.

Every checkpoint and block carries its model's state fingerprint: a checksum of each setting that
decides what an event counts as. A model that has counted nothing may change them. It then begins a
new *generation*, whose number is part of the fingerprint. Workers pass over all that an older
generation has left, and stop at anything else that differs.
"""

from priorflow.stream.errors import Failure
from priorflow.stream.models import Model
from priorflow.stream.models.model import GENERATION

Fingerprint = dict[str, int]

ANY = -1
"""This stands for the checksum of a setting that an older format did not record."""


def generation(fingerprint: Fingerprint) -> int:
    return fingerprint.get(GENERATION, 0)


def superseded(model: Model, stored: Fingerprint) -> bool:
    """Tell whether a record is from before the model's settings were corrected."""
    return generation(stored) < (model.generation or 0)


def differences(model: Model, stored: Fingerprint) -> list[str]:
    """Name the settings that differ from the stored ones."""
    changed = {name for name, _ in stored.items() ^ model.state_fingerprint.items()}
    return sorted(name for name in changed - {GENERATION} if stored.get(name) != ANY)


def check_fingerprint(model: Model, stored: Fingerprint) -> None:
    """Raise unless a record was written under the model's own settings and generation."""
    changed = differences(model, stored)
    if changed or generation(stored) != (model.generation or 0):
        raise misread(model, changed)


def misread(model: Model, changed: list[str]) -> Failure:
    return Failure(
        f"model {model.name!r} has learned with a different {' and '.join(changed) or 'config'}, "
        "so its evidence would be misread.\nUndo the change, give the model a new name, or forget "
        f"what it learned with `priorflow state reset -c CONFIG {model.name}`."
    )
