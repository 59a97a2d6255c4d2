"""One file for each Hub task. A task is a reader, a head and a measure: see `base/hub_task.py`."""
