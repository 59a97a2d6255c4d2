"""The catalog: many models and their options in one file."""
