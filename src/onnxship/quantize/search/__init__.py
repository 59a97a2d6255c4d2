"""Finding the fastest or smallest file that stays within the budget. `search.py` says how."""
