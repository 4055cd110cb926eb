"""What the Python peers publish."""

from collections.abc import Sequence
from typing import Any


def binary(alpha: float, beta: float) -> dict[str, Any]:
    record = _component(alpha, alpha + beta)
    record["beta"] = beta
    return record


def categorical(categories: Sequence[str], alphas: Sequence[float]) -> dict[str, Any]:
    total = sum(alphas)
    pairs = zip(categories, alphas, strict=True)
    return {"categories": {name: _component(alpha, total) for name, alpha in pairs}}


def _component(alpha: float, total: float) -> dict[str, Any]:
    mean = alpha / total
    return {"alpha": alpha, "probability": mean, "variance": mean * (1 - mean) / (total + 1)}
