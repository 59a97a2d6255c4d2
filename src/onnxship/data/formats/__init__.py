"""A reader for each format. Readers stream their rows, and refuse ambiguous input."""
