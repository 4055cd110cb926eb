"""This module runs `priorflow replay --predictions` over a stream, and reads what it wrote."""

import csv
import io
import json
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from benchmarks.predictions.streams import Stream, log_loss
from priorflow.stream.cli import main

Setting = Literal["flat prior", "defaults", "parent and auto"]
_FIRST_LINE = 2  # The header is line 1.


class Losses(NamedTuple):
    predictions: float
    """The log loss of predictions.jsonl."""
    reported: float
    """The `score.log_loss` of models.jsonl."""


class _Prediction(msgspec.Struct):
    line: int
    probability: float = 0.0
    probabilities: dict[int, float] | None = None

    def of(self, outcome: int) -> float:
        if self.probabilities is not None:
            return self.probabilities[outcome]
        return self.probability if outcome else 1 - self.probability


def replay(stream: Stream, setting: Setting) -> Losses:
    with TemporaryDirectory() as name:
        config, events, out = (Path(name) / each for each in ("config.toml", "events.csv", "out"))
        config.write_text(_config(stream, setting))
        with events.open("w", newline="") as file:
            columns = stream.parents, stream.children, stream.outcomes.tolist(), stream.times
            csv.writer(file).writerows(
                [("parent", "child", "outcome", "time"), *zip(*columns, strict=True)]
            )
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
            if main(["replay", "-c", str(config), str(events), "--out", str(out), "--predictions"]):
                raise RuntimeError(errors.getvalue())
        lines = (out / "predictions.jsonl").read_bytes()
        score = json.loads((out / "models.jsonl").read_bytes())["score"]
    made = sorted(msgspec.json.Decoder(_Prediction).decode_lines(lines), key=lambda p: p.line)
    if [each.line - _FIRST_LINE for each in made] != list(range(len(stream.outcomes))):
        raise RuntimeError(f"not each event was predicted once: {errors.getvalue()}")
    chances = np.array(list(map(_Prediction.of, made, stream.outcomes.tolist(), strict=False)))
    return Losses(log_loss(chances), score["log_loss"])


def _config(stream: Stream, setting: Setting) -> str:
    """Spell the model. As the peers are, a categorical one is told what the categories are."""
    binary, timed = stream.kinds == 2, bool(stream.times[0])
    model: dict[str, object] = {"topic": "events", "key": ["parent", "child"], "value": "outcome"}
    model["kind"] = "binary" if binary else "categorical"
    if not binary:
        model["categories"] = list(map(str, range(stream.kinds)))
    if timed:
        model["time"] = "time"
    if setting == "flat prior":
        model |= {"prior": [1, 1]} if binary else {"concentration": 1}
    if setting == "parent and auto":
        model |= {"parent": "parent"} | ({"half_life": "auto"} if timed else {})
    lines = (f"{name} = {json.dumps(value)}\n" for name, value in model.items())
    return 'name = "bench"\n[models.model]\n' + "".join(lines)
