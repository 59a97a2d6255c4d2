"""Running a decoder through its KV cache, without torch."""
