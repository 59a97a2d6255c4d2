"""A whole transformers model that answers in one call."""
