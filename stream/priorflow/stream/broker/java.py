"""Finds a Java that can run Kafka, and keeps the jars of Maven projects in the user's cache."""

import functools
import hashlib
import logging
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from priorflow.stream.broker.locks import lock
from priorflow.stream.errors import Failure

MIN_JAVA = 25
_ELSEWHERE = "Set XDG_CACHE_HOME to a folder that this user can write to."

log = logging.getLogger(__name__)


class MissingTool(Failure):
    """Java or Maven has to be installed first."""

    def __init__(self, problem: str, debian: str, homebrew: str) -> None:
        super().__init__(
            f"{problem}.\nInstall it with `apt install {debian}` or `brew install {homebrew}`."
        )


@functools.cache
def java() -> str:
    """Return the path of a recent enough `java`: that of JAVA_HOME, or else the one on PATH."""
    home = os.environ.get("JAVA_HOME")
    path = (home and shutil.which("java", path=Path(home, "bin"))) or shutil.which("java")
    found = "none was found"
    if path:
        banner = subprocess.run([path, "-version"], capture_output=True, text=True).stderr
        # Up to Java 8 the version reads "1.8.0".
        if version := re.search(r'version "(?:1\.)?(\d+)', banner):
            if int(version[1]) >= MIN_JAVA:
                return path
            found = f"{path} is Java {version[1]}"
    raise MissingTool(
        f"a local Kafka needs Java {MIN_JAVA} or later, and {found}",
        debian="openjdk-25-jre-headless",
        homebrew="openjdk",
    )


def cache_folder() -> Path:
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "priorflow")
    except RuntimeError:
        raise Failure(f"this user has no home to keep Kafka's jars in.\n{_ELSEWHERE}") from None


def jars(pom: Path) -> Path:
    """Return a cached folder of the jars that `pom` depends on, fetched on first use."""
    digest = hashlib.sha256(pom.read_bytes()).hexdigest()[:12]
    folder = cache_folder() / f"{pom.parent.name}-{digest}"
    try:
        if folder.is_dir():
            return folder
        folder.parent.mkdir(parents=True, exist_ok=True)
        turn = (folder.parent / "maven.lock").open("w")
    except OSError as error:
        problem = f"cannot keep Kafka's jars in {folder.parent}: {error.strerror}"
        raise Failure(f"{problem}.\n{_ELSEWHERE}") from None
    with turn:
        # Maven's own repository is not safe for two writers, so they take turns.
        lock(turn, wait=True)
        if not folder.is_dir():
            _fetch(pom, folder)
    return folder


def _fetch(pom: Path, folder: Path) -> None:
    maven = shutil.which("mvn")
    if maven is None:
        raise MissingTool("fetching Kafka needs Maven, and `mvn` was not found", "maven", "maven")
    log.info("fetching Kafka's jars into %s, this once", folder)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix="fetching-") as project:
        shutil.copy(pom, Path(project, "pom.xml"))
        command = [maven, "--batch-mode", "--quiet", "dependency:copy-dependencies"]
        done = subprocess.run(command, cwd=project, capture_output=True, text=True)
        if done.returncode:
            error = re.search(r"ERROR\S* (.+)", done.stdout)
            cause = error[1] if error else " ".join(done.stderr.split())
            raise Failure(
                f"Maven could not fetch Kafka's jars: {cause[:300]}\n"
                "Check the network, and any mirror or proxy in ~/.m2/settings.xml."
            )
        # The rename is atomic: an interrupted fetch never looks like a whole one.
        Path(project, "target", "dependency").rename(folder)
