"""The parts that a task is composed of, and the heads that several tasks share."""
