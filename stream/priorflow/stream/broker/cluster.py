"""Kafka nodes that make one cluster, each both broker and controller."""

import contextlib
import os
import secrets
import socket
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from priorflow.stream.broker.locks import lock
from priorflow.stream.broker.node import STOP_SECONDS, Node
from priorflow.stream.errors import Failure, UsageError

HOST = "127.0.0.1"


class LocalCluster:
    """Apache Kafka on loopback, with its data in `directory`, where a later start finds it.

    Nodes count from 0, and node `i` has the broker id `i` and listens on `port + i`, or on a free
    port where `port` is None. `settings` overrides the server properties of every node, and
    `plugins` are jars or folders with the classes that those name, such as a topic policy.
    """

    def __init__(
        self,
        directory: Path | str,
        nodes: int = 1,
        port: int | None = None,
        settings: Mapping[str, object] | None = None,
        plugins: Sequence[Path] = (),
    ) -> None:
        if port is not None and not 0 < port <= 65536 - nodes:
            raise UsageError(f"port {port} is not between 1 and 65535")
        self._directory = Path(directory).absolute()
        self._settings = dict(settings or {})
        self._plugins = [path.absolute() for path in plugins]
        ports = _claim([port + i if port else 0 for i in range(nodes)] + [0] * nodes)
        self._ports, self._controller_ports = ports[:nodes], ports[nodes:]
        self._nodes: list[Node] = []
        self._running = contextlib.ExitStack()

    @property
    def bootstrap_servers(self) -> str:
        return ",".join(f"{HOST}:{port}" for port in self._ports)

    @property
    def pids(self) -> list[int | None]:
        """Each node's process id, or None where it is down."""
        return [node.pid for node in self._nodes]

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Start every node, and return once all of them serve."""
        with contextlib.ExitStack() as undo:
            cluster_id = self._lock_directory(undo)
            self._nodes = [
                Node(self._directory / f"node-{i}", cluster_id, self._properties(i), self._plugins)
                for i in range(len(self._ports))
            ]
            for node in self._nodes:
                undo.callback(node.kill)
            for node in self._nodes:
                node.launch()
            for node in self._nodes:
                node.await_ready()
            self._running = undo.pop_all()

    def stop(self) -> None:
        with self._running:
            _stop(self._nodes)

    def start_node(self, index: int) -> None:
        """Bring a node back. It serves, and this returns, only if most nodes are then up."""
        self._nodes[index].launch()
        self._nodes[index].await_ready()

    def stop_node(self, index: int) -> None:
        _stop([self._nodes[index]])

    def kill_node(self, index: int) -> None:
        self._nodes[index].kill()

    def check(self) -> None:
        """Raise `Failure` if a node is down."""
        for node in self._nodes:
            if node.pid is None:
                raise node.failure("stopped")

    def _lock_directory(self, held: contextlib.ExitStack) -> str:
        """Hold the directory until `held` closes, and give the id of the cluster that is in it."""
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            file = held.enter_context((self._directory / "cluster-id").open("a+"))
            lock(file, wait=False)
        except BlockingIOError:
            raise Failure(
                f"another broker is using {self._directory}. Stop it, or choose another folder."
            ) from None
        except OSError as error:
            raise UsageError(f"cannot keep data in {self._directory}: {error.strerror}") from None
        if file.tell() == 0:
            print(secrets.token_urlsafe(16), file=file, flush=True)
        file.seek(0)
        return file.read().strip()

    def _properties(self, index: int) -> dict[str, object]:
        replicas = min(len(self._ports), 3)
        in_sync = replicas // 2 + 1
        voters = (f"{i}@{HOST}:{port}" for i, port in enumerate(self._controller_ports))
        clients = f"PLAINTEXT://{HOST}:{self._ports[index]}"
        return {
            "node.id": index,
            "process.roles": "broker,controller",
            "controller.quorum.voters": ",".join(voters),
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{clients},CONTROLLER://{HOST}:{self._controller_ports[index]}",
            "advertised.listeners": clients,
            "default.replication.factor": replicas,
            "min.insync.replicas": in_sync,
            "offsets.topic.replication.factor": replicas,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": in_sync,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            # A start and a stop each wait for heartbeats, and a start after a crash waits for the
            # old session to end.
            "broker.heartbeat.interval.ms": 250,
            "broker.session.timeout.ms": 5000,
            **self._settings,
        }


def _stop(nodes: Sequence[Node]) -> None:
    for node in nodes:
        node.terminate()
    deadline = time.monotonic() + STOP_SECONDS
    for node in nodes:
        node.await_exit(deadline)


def _claim(ports: Sequence[int]) -> list[int]:
    """Check that the ports are free, and put a free one in place of each 0."""
    with contextlib.ExitStack() as held:
        claimed = []
        for port in ports:
            try:
                probe = held.enter_context(socket.create_server((HOST, port)))
            except OSError as error:
                raise Failure(
                    f"cannot listen on {HOST}:{port}: {os.strerror(error.errno or 0)}. "
                    "Choose another port, or stop what is using this one."
                ) from None
            claimed.append(probe.getsockname()[1])
        return claimed
