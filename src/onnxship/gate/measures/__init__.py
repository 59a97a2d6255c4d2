"""How two answers are compared: one file for each kind of output."""
