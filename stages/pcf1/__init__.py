"""PCF1: source, model-owned draft, trained revision, learned commit, one gate."""
