"""Stages of experiments in which a model drafts an answer and then revises it."""
