"""`priorflow send` puts a file's events on an input topic."""

import sys
from argparse import Namespace
from contextlib import closing

from priorflow.stream.cli.progress import progress_bar
from priorflow.stream.config import load
from priorflow.stream.config.models import MESSAGE_KEY
from priorflow.stream.errors import UsageError
from priorflow.stream.events.files import EventFile
from priorflow.stream.kafka.adapter.client import reported
from priorflow.stream.kafka.sender import Sender


def main(args: Namespace) -> None:
    config, topic, sent = load(args.config), args.topic, 0
    if topic not in config.inputs:
        raise UsageError(
            f"no model reads the topic {topic!r}; they read {', '.join(config.inputs)}"
        )
    paths = [path for path in config.paths(topic) if path != MESSAGE_KEY]
    with (
        EventFile(args.file, args.encoding) as file,
        reported(),
        closing(Sender(config, [topic])) as sender,
    ):
        try:
            with progress_bar([file]) as advance:
                for payloads in file.events(paths):
                    sender.send(topic, payloads)
                    sent += len(payloads)
                    advance()
        finally:
            print(f"sent {sent:,} events to {topic}", file=sys.stderr)
