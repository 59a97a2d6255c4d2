"""Recipes that store a graph at lower precision, one a file."""
