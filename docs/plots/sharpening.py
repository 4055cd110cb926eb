"""Draw sharpening.png beside this script. It needs matplotlib."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from priorflow.estimators import Beta

TRUE_RATE = 0.3


def main() -> None:
    outcomes = np.random.default_rng(1).random(1000) < TRUE_RATE
    rates = np.linspace(0, 1, 1001)
    figure, axes = plt.subplots(figsize=(8, 3.6), layout="constrained")
    posterior = Beta(1, 1)
    for seen, colour in [(0, "#999999"), (10, "#e69f00"), (100, "#009e73"), (1000, "#0072b2")]:
        posterior.update_many(outcomes[posterior.n_samples : seen])
        density = np.array([posterior(rate) for rate in rates])
        low, high = posterior.interval(0.95)
        label = f"{seen:,} outcomes: Beta({posterior.alpha:g}, {posterior.beta:g})"
        axes.plot(rates, density, color=colour, label=label)
        inside = (low <= rates) & (rates <= high)
        axes.fill_between(rates, density, where=inside, color=colour, alpha=0.15, linewidth=0)
    axes.axvline(TRUE_RATE, color="black", linestyle=":", linewidth=1, label="true rate")
    axes.set(xlabel="rate", ylabel="posterior density", xlim=(0, 1), ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, title="Shaded: the 95% interval", alignment="left")
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    main()
