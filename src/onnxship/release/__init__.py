"""The release folder, and the views of its manifest."""
