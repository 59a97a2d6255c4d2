"""The user's own code: factories that build graphs, and functions that preprocess rows."""
