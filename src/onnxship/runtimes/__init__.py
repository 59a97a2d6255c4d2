"""Where files run: a runner opens them, and a target says what a release must meet."""
