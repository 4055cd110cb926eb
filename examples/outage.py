"""Print three hours of made-up requests as JSON Lines. In the second, 503s come and stay."""

import json

import numpy as np

START, PER_SECOND = 1_767_261_600, 5  # 2026-01-01T10:00:00Z
STATUSES = [200, 404, 500, 503]
HOURS = [[0.94, 0.05, 0.01, 0], [0.89, 0.05, 0.01, 0.05], [0.94, 0.05, 0.01, 0]]


def main() -> None:
    random = np.random.default_rng(0)
    statuses = np.concatenate([random.choice(STATUSES, 3600 * PER_SECOND, p=mix) for mix in HOURS])
    for number, status in enumerate(statuses.tolist()):
        print(json.dumps({"ts": START + number / PER_SECOND, "service": "api", "status": status}))


if __name__ == "__main__":
    main()
