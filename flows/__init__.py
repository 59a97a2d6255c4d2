"""Prefect flows. Each reads as its list of steps."""

from onnxship.tasks.run_logs import log_errors_plainly

# Prefect also logs a run's error before a flow starts and after it ends, so no flow can do this itself.
log_errors_plainly()
