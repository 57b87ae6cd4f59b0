"""Preloaded by every stage that loads the trunk, so that their jobs fork from one process."""

# ruff: noqa: F401
import stages.er_cst.fit
import stages.er_cst.precheck
import stages.er_cst.score
import stages.er_cst.system
import stages.r12.warm
