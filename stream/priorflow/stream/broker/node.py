"""One Kafka server: its folder, its JVM and its log."""

import os
import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from priorflow.stream.broker.java import jars, java
from priorflow.stream.errors import Failure

START_SECONDS = 120
STOP_SECONDS = 15
POM = Path(__file__).with_name("pom.xml")

_READY = "Kafka Server started"
_JVM_OPTIONS = (
    "-Xms256m",
    "-Xmx1g",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
)


def jvm_command(plugins: Sequence[Path] = ()) -> list[str]:
    """Return the start of a command that runs one of Kafka's classes."""
    return [java(), *_JVM_OPTIONS, "-cp", os.pathsep.join(map(str, [jars(POM) / "*", *plugins]))]


class Node:
    def __init__(
        self,
        folder: Path,
        cluster_id: str,
        properties: Mapping[str, object],
        plugins: Sequence[Path],
    ) -> None:
        self._plugins = plugins
        self._folder = folder
        self._cluster_id = cluster_id
        self._properties = {**properties, "log.dirs": "data"}
        self._log = folder / "server.log"
        self._log_start = 0
        self._process: subprocess.Popen[bytes] | None = None
        self._guard: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int | None:
        """The JVM's process id, or None where it is not running."""
        return self._process.pid if self._process and self._process.poll() is None else None

    def launch(self) -> None:
        """Start the JVM without waiting for it: a node may need its peers before it serves."""
        self.kill()
        self._folder.mkdir(parents=True, exist_ok=True)
        lines = (f"{name}={value}\n" for name, value in self._properties.items())
        (self._folder / "server.properties").write_text("".join(lines))
        if not (self._folder / "data" / "meta.properties").exists():
            arguments = ("format", f"--cluster-id={self._cluster_id}", "-c", "server.properties")
            # It runs for a second, too short to gain from the optimising compiler.
            tool = self._spawn("-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", *arguments)
            if tool.wait():
                raise self.failure("could not format its folder")
            self.kill()
        self._spawn("kafka.Kafka", "server.properties")

    def await_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while _READY not in self._output():
            if self.pid is None:
                raise self.failure("did not start")
            if time.monotonic() > deadline:
                raise self.failure(f"did not start within {START_SECONDS} s")
            time.sleep(0.02)

    def terminate(self) -> None:
        """Ask for a clean shutdown, without waiting for it."""
        if self._process:
            self._process.terminate()

    def await_exit(self, deadline: float) -> None:
        """Wait for the shutdown until `deadline`, on the monotonic clock, then kill."""
        try:
            while self.pid and time.monotonic() < deadline:
                time.sleep(0.02)
        finally:
            self.kill()

    def kill(self) -> None:
        for process in (self._process, self._guard):
            if process:
                process.kill()
                process.communicate()
        self._process = self._guard = None

    def failure(self, what: str) -> Failure:
        """Return an error that quotes the likeliest cause from the log."""
        output = self._output()
        causes = re.findall(r"(?:Exception|Error): (.+)", output) or output.splitlines()[-1:]
        cause = f": {causes[0][:300]}" if causes else "."
        return Failure(f"Kafka {what}{cause}\nIts log: {self._log}")

    def _output(self) -> str:
        with self._log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def _spawn(self, *arguments: str) -> subprocess.Popen[bytes]:
        command = [*jvm_command(self._plugins), *arguments]
        with self._log.open("ab") as log:
            self._log_start = log.tell()
            # In a session of its own, so that Ctrl-C lets clients finish before Kafka goes.
            self._process = subprocess.Popen(
                command,
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        # The pipe closes however this process ends, even by SIGKILL, and the JVM goes with it.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", f"read _; kill -9 {self._process.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        return self._process
