"""Turning the forms that training leaves behind into a plain checkpoint, one a file."""
