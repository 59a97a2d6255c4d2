"""How an error of ours reads in a run's log: the cause and the fix, with no traceback.

Prefect logs whatever ends a run with its traceback, and last as an "unexpected exception". It does so even
for a flow that returns a Failed state, and has no setting for it. Any other error keeps its traceback.
"""

import logging

from onnxship.core.errors import OnnxshipError

RUN_LOGGERS = ("prefect.flow_runs", "prefect.task_runs")


def log_errors_plainly() -> None:
    for name in RUN_LOGGERS:
        logging.getLogger(name).addFilter(_as_its_message)


def _as_its_message(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(error := record.exc_info[1], OnnxshipError):
        record.msg, record.args, record.exc_info = str(error), (), None
    return True
