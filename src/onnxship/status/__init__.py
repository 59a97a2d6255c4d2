"""What is live: each model of a catalog, with its releases and its last night."""
