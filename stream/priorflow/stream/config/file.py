"""Reading a config from TOML, with errors that name the setting."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from priorflow.stream.config.service import Config
from priorflow.stream.errors import UsageError

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


def load(path: Path) -> Config:
    try:
        return parse(tomllib.loads(path.read_text("utf-8-sig")))
    except OSError as error:
        raise UsageError(f"cannot read the config {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def parse(table: dict[str, Any]) -> Config:
    """Validate settings as TOML gives them. Messages quote no value, since it may be a secret."""
    try:
        return Config.model_validate(_expand(table))
    except ValidationError as error:
        raise UsageError(_explain(error.errors()[0])) from None


def _expand(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _expand(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_expand(item) for item in value]
    return _VARIABLE.sub(_variable, value) if isinstance(value, str) else value


def _variable(found: re.Match[str]) -> str:
    value = os.environ.get(found[1], found[2])
    if value is None:
        raise UsageError(f"the environment variable {found[1]} is not set")
    return str(value)


def _explain(error: Any) -> str:
    place = list(error["loc"])
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "missing":
        message = "too few items" if isinstance(place[-1], int) else "this setting is required"
    name = ".".join(part for part in place if isinstance(part, str) and "[" not in part)
    return f"{name}: {message[0].lower()}{message[1:]}" if name else str(message)
