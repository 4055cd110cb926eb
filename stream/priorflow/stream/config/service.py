"""The settings of the service as a whole."""

import re
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from priorflow.stream.config.access import ClientSettings, RegistrySettings
from priorflow.stream.config.models import AnySettings
from priorflow.stream.config.types import Count, Duration, Section, Topic, is_address


def _servers(value: Any) -> Any:
    servers = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
    for server in servers if isinstance(servers, list) else ():
        if not is_address(str(server)):
            raise ValueError('expected "HOST:PORT", or several with commas between')
    return servers


def _model_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .-]{0,199}", name):
        raise ValueError("a model's name takes up to 200 letters, digits, spaces, '.', '_' or '-'")
    return name


class KafkaSettings(Section):
    bootstrap_servers: Annotated[list[str], BeforeValidator(_servers), Field(min_length=1)] = Field(
        default=["localhost:9092"]
    )
    output: Topic | None = None
    alerts: Topic | None = None
    rejected: Topic | None = None
    commit_interval: Annotated[Duration, Field(le=60)] = 0.1
    max_commit_interval: Annotated[Duration, Field(le=60)] = 1.0
    shards: Annotated[Count, Field(le=1024)] = 12
    client: ClientSettings = Field(default_factory=ClientSettings)
    schema_registry: RegistrySettings | None = None


class Topics(NamedTuple):
    """The topics that the service writes."""

    posteriors: str
    alerts: str
    rejected: str
    shuffle: str
    state: str
    control: str
    priors: str


class Config(Section):
    name: Annotated[Topic, Field(max_length=200)]
    kafka: KafkaSettings = Field(default_factory=KafkaSettings)
    models: dict[Annotated[str, AfterValidator(_model_name)], AnySettings] = Field(min_length=1)

    @property
    def topics(self) -> Topics:
        chosen = {
            "posteriors": self.kafka.output,
            "alerts": self.kafka.alerts,
            "rejected": self.kafka.rejected,
        }
        return Topics(*(chosen.get(role) or f"{self.name}.{role}" for role in Topics._fields))

    @property
    def inputs(self) -> list[str]:
        return sorted({topic for model in self.models.values() for topic in model.paths})

    def paths(self, topic: str) -> list[str]:
        """Return every field that some model reads in this topic's events."""
        return sorted({p for model in self.models.values() for p in model.paths.get(topic, ())})

    @model_validator(mode="after")
    def _contexts_are_for_inputs(self) -> Self:
        named = self.kafka.schema_registry.contexts if self.kafka.schema_registry else None
        for topic in sorted(set(named or ()) - set(self.inputs)):
            raise ValueError(f"kafka.schema_registry.contexts: no model reads the topic {topic!r}")
        return self

    @model_validator(mode="after")
    def _separate_topics(self) -> Self:
        names = [*self.topics, *self.inputs]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"the topic {name!r} has two uses; give one of them another name")
        return self
