"""Drives a template through the real commands."""

import json
import subprocess
import sys

from schemas.canonical import decode, sha256
from schemas.jobs import Receipt
from schemas.plan import Plan
from stages.common.template import with_values
from tests.runner.conftest import Project

_PLANNING = """
import json, runpy, sys
x = runpy.run_path("experiment.py")["x"]
x.check_seals()
assert not {"torch", "transformers", "numpy"} & set(sys.modules)
print(json.dumps({name: step.stage.resources.gpus for name, step in x.steps.items()}))
"""


def planned(folder):
    """The stages of a written template, with a * for each GPU. Planning must import no torch."""
    gpus = json.loads(subprocess.check_output([sys.executable, "-c", _PLANNING], cwd=folder))
    return " ".join(name + "*" * count for name, count in gpus.items())


class Template(Project):
    """A new folder after `cas-run init NAME`, with `--small` unless `small` is false."""

    def __init__(self, name, folder, *, small=True):
        super().__init__(folder)
        self.name = name
        self.run("init", name, folder, *["--small"] * small)
        self._settings = (folder / "settings.toml").read_text()

    def configure(self, values, more=""):
        """Write the settings of `init` again, with other values and `more` at their end."""
        (self.folder / "settings.toml").write_text(with_values(self._settings, values) + more)

    def model(self, path):
        """Store a model folder, and return the values that pin it."""
        digest = self.cas("put", path).stdout.split()[0]
        return {"model.digest": digest, "model.source": None, "model.fetch": None}

    def pin(self, table, data):
        """Write a file, and return the table of settings that pins it."""
        (self.folder / table).write_bytes(data)
        return f'[{table}]\ndigest = "{sha256(data)}"\nsource = "{table}"\n'

    def _stored(self, name, kind):
        return decode(self.store.objects.read(self.store.ledger.get(name).digest), kind, name)

    def plan(self):
        return self._stored(f"experiments/{self.name}/plan.0", Plan)

    def receipts(self):
        """Of the frozen jobs, by stage and shard."""
        names = self.store.ledger.names(f"experiments/{self.name}/jobs")
        found = [self._stored(name, Receipt) for name in names if name.endswith(".outcome")]
        return {(receipt.claim.stage, receipt.claim.shard): receipt for receipt in found}

    def read(self, stage, path, shard=0):
        return self.store.read(f"{self.receipts()[stage, shard].output}/{path}")

    def looks(self):
        """This experiment's openings, but for those of custodians."""
        found = (opening for _, opening in self.store.seals.openings())
        return [each for each in found if each.kind != "custodian" and each.experiment == self.name]

    def check_one_look(self, by, maker, path):
        """Only the stage `by` has looked, and what it saw is still sealed."""
        assert [look.claim.rpartition("/")[2] for look in self.looks()] == [f"{by}.0.1.claim"]
        self.cas("cat", f"{self.receipts()[maker, 0].output}/{path}", code=3)
