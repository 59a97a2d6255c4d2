"""The graphs that the user's own factory builds."""
