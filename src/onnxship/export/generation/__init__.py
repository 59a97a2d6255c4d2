"""A transformers model that generates, as graphs whose KV cache is plain tensors."""
