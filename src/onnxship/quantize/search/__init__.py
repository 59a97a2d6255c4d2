"""Finding the fastest or smallest file that stays within the budget. It sees only the tuning rows."""
