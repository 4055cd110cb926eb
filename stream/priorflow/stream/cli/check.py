"""`priorflow check`"""

from argparse import Namespace

from priorflow.stream.config import load
from priorflow.stream.errors import Failure
from priorflow.stream.kafka.adapter.client import reported
from priorflow.stream.kafka.checks import problems


def main(args: Namespace) -> None:
    config = load(args.config)
    with reported():
        found = problems(config)
    if found:
        raise Failure("\npriorflow: ".join(found))
    print("the config and the cluster are ready")
