"""Preloaded by every stage that runs a model, so that one process imports torch for all of them."""

# ruff: noqa: F401
import stages.r12.warm
import stages.terminal_state.steps
