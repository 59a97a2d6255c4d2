"""The ways to store a layer at lower precision, one a file, and the workshop that applies them."""
