"""The settings of a service, and how they are read from TOML."""

from priorflow.stream.config.file import load, parse
from priorflow.stream.config.service import Config

__all__ = ["Config", "load", "parse"]
