"""Finding the fastest or smallest file that stays within the budget. `ladders.py` says how."""
