"""The Hugging Face Hub's client, a repo's files, and the format of its README files."""
