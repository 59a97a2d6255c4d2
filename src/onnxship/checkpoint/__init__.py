"""Step 1: find, pin and fingerprint a checkpoint's files, and refuse those that cannot be right."""
