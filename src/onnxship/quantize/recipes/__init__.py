"""The ways to store a layer at lower precision, one a file, and the quantizer that applies them."""
