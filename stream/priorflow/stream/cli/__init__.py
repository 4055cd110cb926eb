"""This is the `priorflow` command. Each subcommand is a module, imported only when it is called."""

import importlib
import io
import os
import sys
from collections.abc import Sequence

from priorflow.stream.cli import logs
from priorflow.stream.cli.parser import parser
from priorflow.stream.errors import Failure


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    # Nothing here multiplies matrices, and idle BLAS threads spin at start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logs.configure(args.log_format, args.debug)
    try:
        importlib.import_module(f"{__name__}.{args.command.replace('-', '_')}").main(args)
    except Failure as failure:
        logs.report(str(failure))
        return failure.status
    except BrokenPipeError:
        # The reader, such as `head`, has what it wanted. Python would fail again on its last flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        logs.report(str(error))
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
