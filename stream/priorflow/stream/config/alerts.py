"""The settings of drift and threshold alerts."""

from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from priorflow.stream.config.types import Number, Section, seconds

Rate = Annotated[Number, Field(gt=0, lt=1)]


class RunLength(NamedTuple):
    """The least mean gap between false alarms, in trials and in seconds.

    Both apply, and 0 turns either off.
    """

    trials: float
    seconds: float


def _run_length(value: Any) -> RunLength:
    if isinstance(value, str):
        return RunLength(0, seconds(value))
    if type(value) not in (int, float) or not 1000 <= value <= 1e18:
        raise ValueError('expected a count of at least 1,000 trials, or a duration such as "7d"')
    return RunLength(value, 0)


class DriftSettings(Section):
    false_alarm_every: Annotated[RunLength, PlainValidator(_run_length)] = RunLength(
        1e6, seconds("7d")
    )
    min_effect: Annotated[Number, Field(ge=0, lt=1)] = 0.05
    reset: bool = False


def _switch(value: Any) -> Any:
    return {} if value is True else None if value is False else value


Drift = Annotated[DriftSettings | None, BeforeValidator(_switch)]


class ThresholdSettings(Section):
    above: Rate | None = None
    below: Rate | None = None

    @model_validator(mode="after")
    def _one_line(self) -> Self:
        if (self.above is None) == (self.below is None):
            raise ValueError("expected { above = rate } or { below = rate }")
        return self
