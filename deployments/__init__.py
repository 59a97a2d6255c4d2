"""Where the flows run: the embedded Prefect server, or the configured one."""
