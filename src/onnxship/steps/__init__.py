"""The seven steps as plain functions. They know nothing of Prefect, and import heavy libraries late."""
