"""The Hugging Face Hub's client, its faults, and the format of its README files."""
