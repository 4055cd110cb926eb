import subprocess
import sys

INTERRUPTED_IN_A_WAIT = """
import signal, threading
from priorflow.stream.cli.signals import on_stop

stop = threading.Event()
on_stop(stop.set)
with stop._cond:  # as on the way into `wait`, and out of it
    signal.raise_signal(signal.SIGTERM)
stop.wait()
"""


def test_a_signal_that_interrupts_a_wait_for_it_still_stops_the_command():
    subprocess.run([sys.executable, "-c", INTERRUPTED_IN_A_WAIT], timeout=60, check=True)
