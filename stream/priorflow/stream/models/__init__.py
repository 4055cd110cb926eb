"""Models and their components: columns in, state changed, records out."""

from priorflow.stream.config import Config
from priorflow.stream.models import kinds as kinds  # Importing them registers them.
from priorflow.stream.models.kind import KINDS
from priorflow.stream.models.model import Model

__all__ = ["KINDS", "Model", "models_of"]


def models_of(config: Config) -> dict[str, Model]:
    return {name: Model(name, each, config.kafka.shards) for name, each in config.models.items()}
