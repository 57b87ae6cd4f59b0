"""Preloaded by every stage that loads a model, so the runner forks them all from one process."""

# ruff: noqa: F401
import stages.lm.warm
import stages.revision.admission
import stages.sctr1.mechanics
import stages.sctr1.trials
