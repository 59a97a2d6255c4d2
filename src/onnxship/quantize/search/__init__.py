"""Finding the fastest or smallest file that stays within the budget.

Candidates are scored on the tuning rows alone. They are timed on the benchmark's inputs.
"""
