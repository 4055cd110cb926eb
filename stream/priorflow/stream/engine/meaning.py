"""Keeping apart the evidence that was learned under different settings.

Every checkpoint and block carries the *meaning* of its model: a checksum of each setting that
decides what an event counts as. A model that has counted nothing may change them. It then begins a
new *generation*, whose number is part of the meaning. Workers pass over all that an older
generation has left, and stop at anything else that differs.
"""

from priorflow.stream.errors import Failure
from priorflow.stream.models import Model
from priorflow.stream.models.model import GENERATION


def generation(meaning: dict[str, int]) -> int:
    return meaning.get(GENERATION, 0)


def superseded(model: Model, stored: dict[str, int]) -> bool:
    """Tell whether a record is from before the model's settings were corrected."""
    return generation(stored) < generation(model.meaning)


def differences(model: Model, stored: dict[str, int], time_format: int | None = None) -> list[str]:
    """Name the settings that differ from the stored ones. A `time_format` of None is unknown."""
    changed = {name for name, _ in stored.items() ^ model.meaning.items()} - {GENERATION}
    return sorted(changed) + ["time_format"] * (time_format not in (None, model.time_format))


def check_meaning(model: Model, stored: dict[str, int], time_format: int | None = None) -> None:
    """Raise unless a record was written under the model's own settings and generation."""
    changed = differences(model, stored, time_format)
    if changed or generation(stored) != generation(model.meaning):
        raise misread(model, changed)


def misread(model: Model, changed: list[str]) -> Failure:
    return Failure(
        f"model {model.name!r} has learned with a different {' and '.join(changed) or 'config'}, "
        "so its evidence would be misread.\nUndo the change, give the model a new name, or forget "
        f"what it learned with `priorflow state reset -c CONFIG {model.name}`."
    )
