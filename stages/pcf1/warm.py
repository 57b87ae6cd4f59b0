"""Preloaded by every stage that loads a model, so all of them have one snapshot and environment.

The runner can then fork their jobs from one process that has imported torch once.
"""

# ruff: noqa: F401
import stages.lm.warm
import stages.pcf1.commit
import stages.pcf1.mechanics
import stages.pcf1.trials
import stages.revision.admission
