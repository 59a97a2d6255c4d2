"""Where a release will run, and what that demands of its files."""
