"""SCTR1: a model reads its own draft, and either keeps it or replaces it whole."""
