"""Shipping from inside a training process."""
