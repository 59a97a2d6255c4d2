"""Readers for the forms that data comes in, one a file."""
