"""A model is composed of components, which `Model` calls in turn."""

from collections.abc import Sequence
from typing import NamedTuple

from priorflow.stream.columns import Array, Ints
from priorflow.stream.models.events import Layout
from priorflow.stream.models.parts import Part
from priorflow.stream.models.table import Table
from priorflow.stream.models.update import Update
from priorflow.stream.records.alerts import Details, OpenIncident
from priorflow.stream.records.schema import Sheet


class Alert(NamedTuple):
    """An alert that is yet to be published. `event` is the row of the event that raised it."""

    event: int
    details: Details | None
    """None for a change that is not to be published."""
    change: bool = False
    """Whether the key's rates changed at that event, so that components may start again there."""
    time: int | None = None
    """When it happened, if that is not the event's own time."""


class Notice(NamedTuple):
    """An alert that no event has raised."""

    slot: int
    time: int
    details: Details


class Component:
    """The base of a family, a prior source, a monitor, a policy, and a key's set of cells.

    A component holds settings and no state. It names the parts that it keeps in the table, and
    overrides the steps that it has a share in. Each step does nothing by default.

    To learn from a batch, a model calls `detect` with all the events. It then cuts them at each
    change that was found, and for each stretch calls `restart` and `learn`. To publish, it calls
    `report`, which copies state to a sheet, and then `derive`, which computes the other fields from
    the sheet alone.
    """

    parts: Sequence[Part] = ()
    """It keeps these for each cell, or for each key where keys have no cells."""
    key_parts: Sequence[Part] = ()
    """It keeps these for each key in any case."""
    layout = Layout()
    """It needs these columns from an earlier stage, beside those of the model's inputs."""
    restarts = False
    """Whether it needs `restart` to be called."""

    def prepare(self, table: Table, slots: Ints) -> None:
        """Fit keys to the settings: new ones, and all of them after the settings have changed."""

    def detect(self, update: Update) -> list[Alert]:
        """Look at a batch before any of it is learned."""
        return []

    def restart(self, changes: Update) -> None:
        """Forget what went before these events, at each of which a change was found."""

    def learn(self, update: Update) -> list[Alert]:
        """Take in events. Monitors come first, then the prior source, the family and the policy."""
        return []

    def shed(self, table: Table, slot: Ints, removed: dict[Part, Array]) -> None:
        """Take note that one key has lost the cells whose state was `removed`."""

    def time_passes(self, table: Table) -> list[Notice]:
        """Act on `table.horizon`, which has moved. It is called where a model needs watermarks."""
        return []

    def incidents(self, table: Table, slots: Ints) -> list[tuple[int, OpenIncident]]:
        """Return the incidents that these keys have open, each after its key's place in `slots`."""
        return []

    def unwatch(self, table: Table, slots: Ints, leaving: bool) -> list[tuple[int, Details]]:
        """Close the incidents that the settings no longer allow, or all if the keys are leaving.

        Each closing alert comes after its key's place in `slots`.
        """
        return []

    def report(self, table: Table, slots: Ints, leaves: Ints, sheet: Sheet) -> None:
        """Put the state of these keys on the sheet. `leaves` are their rows in `table.leaves`."""

    def derive(self, sheet: Sheet) -> None:
        """Add fields to the sheet. The prior source comes first, then the family and the policy."""

    def pending(self, table: Table) -> int:
        """Count the trials whose outcome is not known yet."""
        return 0


class Policy(Component):
    """A policy gives each of a key's arms a `share`, by which readers choose among them."""

    retired: Sequence[str] = ()
    """Readers never choose these arms."""
