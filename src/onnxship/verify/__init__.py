"""Step 5: lay the files out as a release, and put each through the gate."""
