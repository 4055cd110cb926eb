"""The one reader of event files: CSV, TSV, JSON, JSON Lines and Parquet, plain or gzipped."""

from priorflow.stream.events.files.file import EventFile

__all__ = ["EventFile"]
