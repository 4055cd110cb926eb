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
_STAND_INS = {"to": "webhook", "url": "", "group_for": "30s"}


class _Unset(UsageError):
    def __init__(self, variable: str) -> None:
        super().__init__(f"the environment variable {variable} is not set")
        self.variable = variable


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
    expanded = _expand({name: value for name, value in table.items() if name != "notify"})
    expanded["notify"], unset = _expand_receivers(table.get("notify", []))
    try:
        config = Config.model_validate(expanded)
    except ValidationError as error:
        raise UsageError(_explain(error.errors()[0])) from None
    for index, variable in unset.items():
        config.notify[index]._unset = variable
    return config


def _expand_receivers(tables: Any) -> tuple[Any, dict[int, str]]:
    """Expand the `notify` tables, and return them with a variable that each one lacks.

    Only a process that delivers needs those, so a stand-in takes the place of such a setting.
    """
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        return tables, {}
    expanded, unset = [dict(table) for table in tables], dict[int, str]()
    for index, table in enumerate(expanded):
        for name, value in table.items():
            try:
                table[name] = _expand(value)
            except _Unset as error:
                table[name] = _STAND_INS.get(name)
                unset.setdefault(index, error.variable)
    return expanded, unset


def _expand(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _expand(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_expand(item) for item in value]
    return _VARIABLE.sub(_variable, value) if isinstance(value, str) else value


def _variable(found: re.Match[str]) -> str:
    value = os.environ.get(found[1], found[2])
    if value is None:
        raise _Unset(found[1])
    return str(value)


def _explain(error: Any) -> str:
    place = list(error["loc"])
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "missing":
        message = "too few items" if isinstance(place[-1], int) else "this setting is required"
    name = ".".join(part for part in place if isinstance(part, str) and "[" not in part)
    return f"{name}: {message[0].lower()}{message[1:]}" if name else str(message)
