# ruff: noqa: F811
import subprocess

from tests.runner.finished import finished  # noqa: F401

# Does what readline does at a tab: calls the function that `complete` has registered.
BASH = """
eval "$(_CAS_RUN_COMPLETE=bash_source cas-run)"
[[ $(complete -p cas-run) =~ -F\\ ([^ ]+) ]]
function=${BASH_REMATCH[1]}
for line; do
    read -ra COMP_WORDS <<< "$line"
    [[ $line == *" " ]] && COMP_WORDS+=("")
    COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) COMPREPLY=()
    $function cas-run
    echo "${COMPREPLY[*]}"
done
"""


def check(project, offers):
    words = ["bash", "--norc", "-c", BASH, "bash", *(f"cas-run {line}" for line in offers)]
    done = subprocess.run(
        words, cwd=project.folder, env=project.env, capture_output=True, text=True
    )
    assert not done.stderr
    assert dict(zip(offers, done.stdout.splitlines(), strict=True)) == offers


def test_commands_options_templates_stages_and_experiments(finished):
    offers = {
        "rep": "replay report",
        "history --ma": "--markdown",
        "init pc": "pcf1",
        "logs ": "count gate idle split",
        "stage s": "split",
        "audit ": "first second third",
        "provenance third --stage ": "g spill",
    }
    check(finished.project, offers)


def test_the_experiment_file_is_not_executed_and_nothing_fails(finished, project):
    project.words().write("other/experiment.lock", "[1")
    project.edit("steps.py", "@stage\ndef split", "mark('executed')\n@stage\ndef split")
    offers = {
        "why ": "count gate split",
        "-f other why ": "",
        "audit --store nowhere ": "",
        f"--store {finished.root} report page.html s": "second",
    }
    check(project, offers)
    assert project.marks() == []
