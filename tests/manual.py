"""A reader who types the manual's commands, with its addresses changed to the test's own."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import httpx

from priorflow.stream.config import load
from tests.stream.kafka.peer import wait_for

ROOT = Path(__file__).parents[1]
PATIENCE = 300  # The first command may have to compile.

ON_KAFKA = re.compile(
    r"priorflow (--\S+ (json )?)?(run|serve|show|send|state|demo .*--feed|check -c \S+ *(#|$))"
    r"|LiveView\(|headlines\.py",
    re.MULTILINE,
)
# The commands that go on until they are stopped, and what each prints once it works.
ENDLESS = {
    r"priorflow .*\brun (?!.*--until-idle)": r"reading \d+ input partitions",
    r"priorflow .*(\bserve |--dashboard)": "serving at",
    r"priorflow show .*--follow": r"\n",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


def commands(text, prompt=""):
    """Each command of a shell block, and the output that is shown below it."""
    found, unfinished = [], False
    for line in text.splitlines(keepends=True):
        if unfinished:
            found[-1][0] += line
        elif line.startswith(prompt) and not re.fullmatch(r"\s*(#.*\n)?", line):
            found.append([line.removeprefix(prompt), ""])
        else:
            if prompt:
                found[-1][1] += line
            continue
        parsed = subprocess.run(["bash", "-n"], input=found[-1][0], capture_output=True, text=True)
        unfinished = line.endswith("\\\n") or bool(parsed.stderr)
    assert not unfinished, found[-1][0]
    return found


class Terminal(ExitStack):
    """Variables last from one command to the next, and endless commands stay in the background."""

    def __init__(self, folder, broker):
        super().__init__()
        self._folder, self._broker, self._running = folder, broker, {}
        shutil.copytree(ROOT / "examples", folder / "examples")
        shutil.copy(ROOT / "examples" / "shop.toml", folder)  # where a page means any config
        (folder / ".curlrc").write_text("fail-with-body\n")  # or a 404 would pass
        self._ports = defaultdict(free_port)
        if broker:
            self._ports["9092"] = broker.rpartition(":")[2]
        self._environment = os.environ | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "KAFKA_BOOTSTRAP_SERVERS": broker or f"127.0.0.1:{self._ports['9092']}",
            "no_proxy": "127.0.0.1",
            "CURL_HOME": str(folder),
        }
        self._environment.pop("PRIORFLOW_TOKEN", None)

    def local(self, text):
        """`text` with the test's addresses in place of the manual's."""
        text = re.sub(r"\b(localhost|0\.0\.0\.0)\b", "127.0.0.1", text)
        return re.sub(r"(127\.0\.0\.1:|-port[ =])(\d+)", lambda m: m[1] + self._ports[m[2]], text)

    def python(self, code):
        return self._finish([sys.executable, "-c", self._checked(self.local(code))])

    def shell(self, command):
        """Runs it, and gives its standard output."""
        command = re.sub(r"( +&)?(  +# .*)?\n\Z", "", command.replace("\\\n", ""))
        assert not re.search(r" &( |$)", command), "it would outlive the test"
        if "--port" not in command:
            command = re.sub(r"(priorflow .*(\bserve|--dashboard))\b", r"\1 --port 8000", command)
        if "--seconds" not in command and "--dashboard" not in command:
            command = command.replace("priorflow demo", "priorflow demo --seconds 2")
        command = self._checked(self.local(command))
        if re.search(r"state (reset|import)", command):
            self._stop(lambda other: " run " in other)  # as the manual says
        for pattern, sign in ENDLESS.items():
            if re.search(pattern, command):
                return self._start(command, sign)
        saved = self._folder / ".environment"
        out = self._finish(["bash", "-aeo", "pipefail", "-c", f"{command}\nenv -0 > '{saved}'"])
        self._environment = dict(pair.split("=", 1) for pair in saved.read_text().split("\0")[:-1])
        return out

    def _checked(self, text):
        """Nothing is run that would reach a server which is not the test's."""
        for address in re.findall(r"https?://([^/\s'\"]*)", text):
            assert address in [f"127.0.0.1:{port}" for port in self._ports.values()], text
        if ON_KAFKA.search(text):
            [config] = set(re.findall(r"[\w/.-]+\.toml", text))
            assert load(self._folder / config).kafka.bootstrap_servers == [self._broker], text
        return text

    def _finish(self, call):
        done = subprocess.run(
            call,
            cwd=self._folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0, f"{call[-1]}\n{done.stdout}{done.stderr}"
        return done.stdout

    def _start(self, command, sign):
        ports = re.findall(r"-port[ =]\d+", command)
        self._stop(lambda other: other == command or any(port in other for port in ports))
        log = self.enter_context(tempfile.NamedTemporaryFile("w"))  # noqa: SIM115
        # bash gives its process to a lone command, so signals reach that.
        process = self._running[command] = subprocess.Popen(
            ["bash", "-c", command], cwd=self._folder, env=self._environment, stdout=log, stderr=log
        )
        self.callback(self._stop, command.__eq__)

        def works():
            printed = Path(log.name).read_text()
            assert process.poll() is None, f"{command}\n{printed}"
            return re.search(sign, printed) and printed

        printed = wait_for(works, PATIENCE)
        if url := re.search(r"serving at (\S+)", printed):
            wait_for(lambda: httpx.get(f"{url[1]}/readyz", trust_env=False).is_success)
        return printed

    def _stop(self, chosen):
        for command in list(filter(chosen, self._running)):
            with self._running.pop(command) as process:
                process.terminate()
                try:
                    assert process.wait(PATIENCE) == 0, command
                finally:
                    process.kill()
