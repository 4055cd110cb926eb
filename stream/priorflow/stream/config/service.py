"""The settings of the service as a whole."""

import re
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from priorflow.stream.config.access import ClientSettings, RegistrySettings
from priorflow.stream.config.models import AnySettings
from priorflow.stream.config.notify import NotifySettings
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


def _tables(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError("expected a list of tables; write [[notify]], with two brackets")
    return value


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
    """Every service writes these topics."""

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
    notify: Annotated[list[NotifySettings], BeforeValidator(_tables)] = Field(default_factory=list)

    @property
    def topics(self) -> Topics:
        chosen = {
            "posteriors": self.kafka.output,
            "alerts": self.kafka.alerts,
            "rejected": self.kafka.rejected,
        }
        return Topics(*(chosen.get(role) or f"{self.name}.{role}" for role in Topics._fields))

    @property
    def notify_topic(self) -> str:
        """This topic holds what is yet to be delivered. Only a service with `notify` has it."""
        return f"{self.name}.notify"

    @property
    def own_topics(self) -> list[str]:
        return [*self.topics, self.notify_topic] if self.notify else list(self.topics)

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
    def _notified_models_exist(self) -> Self:
        for name in (name for each in self.notify for name in each.models or ()):
            if name not in self.models:
                raise ValueError(f"notify.models: there is no model {name!r}")
        return self

    @model_validator(mode="after")
    def _separate_topics(self) -> Self:
        names = [*self.own_topics, *self.inputs]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"the topic {name!r} has two uses; give one of them another name")
        return self
