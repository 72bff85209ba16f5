"""The append-only log, stored in git, through which a run's machines exchange records."""
