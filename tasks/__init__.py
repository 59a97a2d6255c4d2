"""The seven steps as Prefect tasks: retries and artifacts, and nothing else."""
