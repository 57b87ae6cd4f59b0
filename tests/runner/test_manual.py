import re
import subprocess
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "experiments.md"


def test_the_first_example_runs_as_printed(project):
    steps, graph, commands = re.findall(r"```\w+\n(.*?)```", PAGE.read_text(), re.S)[:3]
    project.write("steps.py", steps)
    project.write("experiment.py", graph)
    done = subprocess.run(
        ["sh", "-ec", commands], cwd=project.folder, env=project.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "fish: PASS" in done.stdout
