"""The user's rows and the built-in ones."""
