"""Step 6: measure the speed and memory of the files that passed."""
