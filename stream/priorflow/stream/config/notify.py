"""These settings say where alerts are delivered."""

from typing import Annotated, Literal

from pydantic import Field, SecretStr

from priorflow.stream.config.types import Duration, Section

AlertType = Literal[
    "drift", "silence", "resolved", "threshold", "recovered",
    "new_category", "winner", "winner_withdrawn", "sample_ratio", "command",
]  # fmt: skip


class NotifySettings(Section):
    """One `[[notify]]` table describes one receiver. Its URL is checked when it is opened."""

    to: Literal["webhook", "alertmanager", "apprise"]
    url: SecretStr
    models: Annotated[list[str], Field(min_length=1)] | None = None
    types: Annotated[list[AlertType], Field(min_length=1)] | None = None
    group_for: Annotated[Duration, Field(le=3600)] = 30.0
    _unset: str | None = None

    @property
    def unset(self) -> str | None:
        """The table names this variable, which the environment lacks, so it cannot be used."""
        return self._unset
