"""The kinds of model: columns in, state changed, records out."""

from priorflow.stream.config import Config
from priorflow.stream.models.bandit import Bandit
from priorflow.stream.models.binary import Binary
from priorflow.stream.models.categorical import Categorical
from priorflow.stream.models.model import Model

__all__ = ["Model", "models_of"]

_KINDS: dict[str, type[Model]] = {"bandit": Bandit, "binary": Binary, "categorical": Categorical}


def models_of(config: Config) -> dict[str, Model]:
    shards = config.kafka.shards
    return {
        name: _KINDS[chosen.kind](name, chosen, shards) for name, chosen in config.models.items()
    }
