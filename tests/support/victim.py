"""The process that a test kills. It imports little, so that a fresh one starts at once."""

import os


def run(work, environment, pid):
    os.environ.update(environment)
    pid.value = os.getpid()
    work()
