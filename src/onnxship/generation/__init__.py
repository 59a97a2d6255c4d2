"""Models that generate: their graphs with a key-value cache, and the loop that drives them."""
