"""Step 4: make one candidate file for each variant. `recipes` builds, and `search` chooses."""
