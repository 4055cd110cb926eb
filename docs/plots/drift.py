"""Draw drift.png beside this script. It needs matplotlib."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from river.drift import ADWIN

from priorflow.estimators import RateDrift

STEADY, SIZE, WINDOW = 150_000, 200_000, 500


def main() -> None:
    random = np.random.default_rng(0)
    run = np.cumsum(random.random(SIZE) < 1 / 20)
    rates = random.beta(1, 19, run[-1] + 1)[run] + 0.07 * (np.arange(SIZE) >= STEADY)
    errors = random.random(SIZE) < rates
    figure, axes = plt.subplots(figsize=(8, 3.6), layout="constrained")
    means = errors.reshape(-1, WINDOW).mean(axis=1)
    axes.plot(np.arange(WINDOW, SIZE + 1, WINDOW), means, color="#999999", linewidth=1)
    for detector, height, colour in [(ADWIN(), 0.25, "#e69f00"), (RateDrift(), 0.23, "#0072b2")]:
        alarms = []
        for event, error in enumerate(errors.tolist()):
            detector.update(error)
            if detector.drift_detected:
                alarms.append(event)
        label = f"{type(detector).__name__}(): {len(alarms)}"
        axes.plot(alarms, [height] * len(alarms), "v", color=colour, label=label)
    axes.axvline(STEADY, color="black", linestyle=":", linewidth=1, label="the one change")
    axes.set(
        xlabel="requests", ylabel=f"error rate of each {WINDOW}", xlim=(0, SIZE), ylim=(0, 0.27)
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, title="Alarms", alignment="left", loc=(0.02, 0.47))
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    main()
