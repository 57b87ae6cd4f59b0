"""The built package, installed outside the checkout and without extras."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_plain_install_runs_the_manuals_example_without_torch(tmp_path, bubblewrap):
    venv, work = tmp_path / "venv", tmp_path / "work"
    env = {
        name: value for name, value in os.environ.items() if name not in ("CAS_STORE", "PYTHONPATH")
    }
    env["PATH"] = f"{venv}/bin:{env['PATH']}"

    def run(*words):
        done = subprocess.run(words, cwd=work, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    work.mkdir()
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    run(sys.executable, "-m", "venv", venv)
    run("pip", "install", *tmp_path.glob("*.whl"))
    assert "torch" not in run("pip", "list")

    page = (ROOT / "docs" / "experiments.md").read_text()
    steps, graph, commands = re.findall(r"```\w+\n(.*?)```", page, re.S)[:3]
    (work / "steps.py").write_text(steps)
    (work / "experiment.py").write_text(graph)
    assert "fish: PASS" in run("sh", "-ec", f"{commands}cas verify; cas-run report report.html")
    run("cas-run", "init", "pcf1", "template", "--small")
    assert (work / "template" / "settings.toml").exists()
