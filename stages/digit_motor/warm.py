"""Preloaded by every stage that needs torch, so that the runner can fork them from one process.

It leaves out the evaluator, whose source is bound apart from the fits'.
"""

# ruff: noqa: F401
import stages.digit_motor.fits
import stages.r12.warm
