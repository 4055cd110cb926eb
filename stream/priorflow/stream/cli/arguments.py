"""This module reads the arguments that several commands take."""

import msgspec

from priorflow.stream.config import Config
from priorflow.stream.errors import UsageError
from priorflow.stream.models import Model, models_of


def model_named(config: Config, name: str) -> Model:
    if name not in config.models:
        raise UsageError(f"the config has no model {name!r}; it has {', '.join(config.models)}")
    return models_of(config)[name]


def key_of(model: Model, parts: list[str]) -> bytes:
    """Return a key as JSON, from one argument for each of the model's key paths."""
    paths = model.settings.key_paths
    if len(parts) != len(paths):
        wanted = f"one value for each of {', '.join(paths)}" if paths else "no key"
        raise UsageError(f"model {model.name!r} takes {wanted}")
    try:
        return msgspec.json.encode(parts[0] if isinstance(model.settings.key, str) else parts)
    except UnicodeError:
        raise UsageError("the key is not UTF-8 text") from None
