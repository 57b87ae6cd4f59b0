"""Every stored record, the one canonical encoding, and the errors that all packages share."""
