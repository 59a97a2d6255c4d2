"""Prefect tasks: retries, artifacts and child processes around the steps, and nothing else."""
