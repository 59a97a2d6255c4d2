"""Graph passes that keep the answers as they are, one a file."""
