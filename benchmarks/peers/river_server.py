"""river's ThompsonSampling behind the same framework, kind of route and guard as `priorflow serve`.

It logs nothing and gives no propensity. The argument is JSON: successes and trials, by arm.
"""

import json
import secrets
import sys
import threading

from fastapi import Response
from river import bandit, proba

from priorflow.stream.cli import heap
from priorflow.stream.serve.api.responses import answer
from priorflow.stream.serve.api.schemas import ChoiceRequest
from priorflow.stream.serve.http.requests import new_app, plain_post
from priorflow.stream.serve.http.server import listening


def main(counts: dict[str, list[int]]) -> None:
    policy, arms, app = bandit.ThompsonSampling(proba.Beta(), seed=1), list(counts), new_app()
    for arm, (successes, trials) in counts.items():
        for trial in range(trials):
            policy.update(arm, trial < successes)

    async def choose(model: str, body: ChoiceRequest) -> Response:
        return answer({"arm": policy.pull(arms), "id": secrets.token_hex(16)})

    app.router.routes.insert(0, plain_post("/v1/models/{model}/choose", choose))
    heap.tune()
    with listening(app, "127.0.0.1", 0) as url:
        print(f"serving at {url}", flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
