"""The options, in groups. `Settings` joins them, and the command line is made from their descriptions."""
