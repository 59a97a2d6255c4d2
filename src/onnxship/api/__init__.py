"""The Python interface: `ship()`, and the callback for a Trainer."""
