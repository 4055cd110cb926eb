"""The settings of alerts for drift, thresholds and silence."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from priorflow.stream.config.types import Category, Number, Section, seconds

Rate = Annotated[Number, Field(gt=0, lt=1)]


class RunLength(NamedTuple):
    """The least mean gap between false alarms: in seconds, if not 0, for events that have times."""

    trials: float
    seconds: float


_WEEK = RunLength(1e6, seconds("7d"))


def _run_length(value: Any) -> RunLength:
    if isinstance(value, str):
        return _WEEK._replace(seconds=seconds(value))
    if type(value) not in (int, float) or not 1000 <= value <= 1e18:
        raise ValueError('expected a count of at least 1,000 trials, or a duration such as "7d"')
    return RunLength(value, 0)


class DriftSettings(Section):
    false_alarm_every: Annotated[RunLength, PlainValidator(_run_length)] = _WEEK
    min_effect: Annotated[Number, Field(ge=0, lt=1)] = 0.05
    direction: Literal["up", "down", "both"] = "both"
    reset: bool = False


def _switch(value: Any) -> Any:
    return {} if value is True else None if value is False else value


Drift = Annotated[DriftSettings | None, BeforeValidator(_switch)]


class AlertSettings(Section):
    above: Rate | None = None
    below: Rate | None = None
    category: Category | None = None
    silence: bool = False

    @property
    def line(self) -> float:
        """The rate to stay below, or minus the rate to stay above, or 0."""
        return self.above or -(self.below or 0.0)

    @model_validator(mode="after")
    def _one_line(self) -> Self:
        if (self.above and self.below) or not (self.line or "silence" in self.model_fields_set):
            raise ValueError("expected { above = rate } or { below = rate }, or { silence = true }")
        if self.category and not self.line:
            raise ValueError("category needs a line: above or below")
        return self
