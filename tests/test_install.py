"""priorflow works away from its checkout, from a read-only install of a wheel or a git URL.

Each install is a virtual environment that borrows this one's dependencies, so nothing is fetched.
"""

import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import urllib.request
import venv
from pathlib import Path
from urllib.parse import urljoin

import pytest

from priorflow.stream.broker.java import cache_folder

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PATIENCE = 600  # The first run compiles every kernel.
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]
# Permission bits bind root only once it has given up its capabilities.
UNPRIVILEGED = ["setpriv", "--inh-caps=-all", "--bounding-set=-all"] if os.getuid() == 0 else []
ONCE = pytest.mark.parametrize("installed", ["wheel"], indirect=True)


class Install:
    def __init__(self, folder, home):
        self.folder, self.home = folder, home
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))

    def start(self, program, *arguments, home=None):
        kept = {name: os.environ[name] for name in ("PATH", "JAVA_HOME") if name in os.environ}
        return subprocess.Popen(
            [*UNPRIVILEGED, self.folder / "bin" / program, *arguments],
            cwd=self.folder,
            env=kept | {"HOME": str(home or self.home)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *call, status=0, home=None):
        with self.start(*call, home=home) as process:
            try:
                out, err = process.communicate(timeout=PATIENCE)
            finally:
                process.kill()
        assert process.returncode == status, err
        return out, err


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """Both installs take this place in turn, so that the second finds the kernels compiled."""
    place = tmp_path_factory.mktemp("installed")
    (place / "home" / ".cache").mkdir(parents=True)
    (place / "home" / ".cache" / "priorflow").symlink_to(cache_folder())  # Kafka's jars
    return place


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, place):
    if request.param == "wheel":
        subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", place, ROOT], check=True)
        [source] = place.glob("*.whl")
    elif (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git clone")
    install = Install(place / "venv", place / "home")
    venv.create(install.folder, symlinks=True)
    # A folder that is named here is not searched for .pth files, so the checkout stays out.
    (install.packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    pip = [*PIP, "--python", install.folder / "bin" / "python", "install", "--ignore-installed"]
    subprocess.run([*pip, *OFFLINE, source], check=True)
    subprocess.run(["chmod", "-R", "a-w", install.folder], check=True)
    yield install
    subprocess.run(["chmod", "-R", "u+w", install.folder], check=True)
    shutil.rmtree(install.folder)


def assert_learned(table):
    """The demo's last table has each estimate beside its true rate."""
    rows = [line.split() for line in table.splitlines() if line.startswith("ctr ")]
    assert rows
    for _, _, _, n, estimate, _, _, _, truth in rows:
        error = (0.25 / int(n.replace(",", ""))) ** 0.5
        assert float(estimate) == pytest.approx(float(truth), abs=5 * error)


def test_the_install_stands_alone_and_cannot_be_written(installed):
    package = installed.packages / "priorflow"
    code = "import priorflow; print(*priorflow.__path__); open(priorflow.__path__[0] + '/x', 'w')"
    out, err = installed.run("python", "-c", code, status=1)
    assert out.startswith(str(package))
    assert "PermissionError" in err
    assert {path.parent.name for path in package.glob("*/py.typed")} == {"estimators", "stream"}
    for checkout in (ROOT / "stream", ROOT / "estimators"):
        assert str(checkout) not in out


def test_the_demo_runs_and_keeps_its_kernels_at_home(installed):
    assert_learned(installed.run("priorflow", "demo", "--seconds", "1")[0])
    assert list(installed.home.rglob("*.nbc"))


def test_the_demo_runs_on_kafka(installed, local_kafka):
    assert_learned(installed.run("priorflow", "demo", "--kafka", "--seconds", "1")[0])


def test_the_dashboard_comes_with_all_its_files(installed):
    def fetch(path):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            urljoin(url, path), timeout=PATIENCE
        ) as response:
            return response.read()

    static = installed.packages / "priorflow" / "stream" / "serve" / "static"
    with installed.start("priorflow", "demo", "--dashboard", "--port", "0") as process:
        try:
            said = next((line for line in process.stdout if "serving at" in line), None)
            assert said, process.stderr.read()
            url = re.search(r"http://127\.0\.0\.1:\d+", said)[0]
            assert fetch("/") == (static / "index.html").read_bytes()
            for page in ("/", "/docs"):
                assets = re.findall(r'(?:src|href)="([^":#]+\.(?:js|css))"', fetch(page).decode())
                assert assets and all(map(fetch, assets))
            # Scripts import others, which no page names.
            source = ROOT / "stream" / static.relative_to(installed.packages)
            for file in filter(Path.is_file, source.rglob("*")):
                assert fetch(f"/static/{file.relative_to(source)}")
            assert b'"ctr"' in fetch("/v1/models")
            process.terminate()
            err = process.communicate(timeout=PATIENCE)[1]
        finally:
            process.kill()
    assert process.returncode == 0, err


@ONCE
def test_with_no_writable_home_it_compiles_in_memory_and_says_so(installed, tmp_path):
    config, clicks = ROOT / "examples" / "shop.toml", ROOT / "examples" / "clicks.csv"
    call = "replay", "-c", config, f"impressions={clicks}", "--out", tmp_path
    out, err = installed.run("priorflow", *call, home=installed.folder)
    assert re.search(r"boots +yes +4 +0\.3333", out)  # one click in four, on a flat prior
    assert err.count("NUMBA_CACHE_DIR") == 1


@ONCE
def test_with_no_writable_home_a_broker_names_the_way_out(installed, local_kafka):
    err = installed.run("priorflow", "demo", "--kafka", home=installed.folder, status=1)[1]
    assert "XDG_CACHE_HOME" in err
    assert "Traceback" not in err


@ONCE
def test_mypy_sees_the_types_of_both_packages(installed, tmp_path):
    (tmp_path / "user.py").write_text(
        "from priorflow.estimators import Beta\n"
        "from priorflow.stream import LiveView\n"
        "reveal_type(Beta().mean)\n"
        "reveal_type(LiveView('shop.toml').count('ctr'))\n"
    )
    out, _ = installed.run("python", "-m", "mypy", "--cache-dir", tmp_path, tmp_path / "user.py")
    assert re.findall(r'Revealed type is "(?:builtins\.)?(\w+)"', out) == ["float", "int"]
