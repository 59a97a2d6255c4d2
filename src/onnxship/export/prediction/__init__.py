"""A release's predict.py, and the answers of the model's own library that the gate holds it to."""
