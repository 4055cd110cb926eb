import json
import os
import subprocess
import sys

KERNEL = "from priorflow.estimators.compiled import kernel\n"
PRIVATE_SEED = "import secrets\n_SEED = secrets.randbits(62)\n"
# Each way in which a kernel can reach another file: the import, and the expression.
ROUTES = {
    "name": ("from priorflow.probe.name.leaf import value", "value()"),
    "module": ("from priorflow.probe.module import leaf", "leaf.value()"),
    "reexport": ("from priorflow.probe.reexport import value", "value()"),
    "package": ("from priorflow.probe import package", "package.leaf.value()"),
    "constant": ("from priorflow.probe.constant import VALUE", "VALUE"),
}
CALL_EACH = """
import importlib, json, sys
kernels = {r: importlib.import_module(f"priorflow.probe.by_{r}").call for r in sys.argv[1:]}
print(json.dumps({r: [k(), bool(k.stats.cache_hits)] for r, k in kernels.items()}))
"""


def test_a_kernel_is_cached_until_anything_that_it_uses_changes(tmp_path):
    probe = tmp_path / "priorflow" / "probe"
    for route, (line, expression) in ROUTES.items():
        (probe / route).mkdir(parents=True)
        (probe / route / "__init__.py").write_text("from .leaf import VALUE, value\n")
        caller = f"{KERNEL}{line}\n@kernel\ndef call():\n    return {expression}\n"
        (probe / f"by_{route}.py").write_text(caller + PRIVATE_SEED)
    path = os.pathsep.join([str(tmp_path), *sys.path])
    env = os.environ | {"PYTHONPATH": path, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    for value, cached in [(1, False), (1, True), (2, False)]:
        leaf = f"{KERNEL}VALUE = {value}\n@kernel\ndef value():\n    return VALUE\n"
        for route in ROUTES:
            (probe / route / "leaf.py").write_text(leaf)
        out = subprocess.check_output([sys.executable, "-B", "-c", CALL_EACH, *ROUTES], env=env)
        assert json.loads(out) == {route: [value, cached] for route in ROUTES}
