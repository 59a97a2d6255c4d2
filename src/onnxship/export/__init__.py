"""Step 2: from PyTorch modules to fp32 graphs, with PyTorch's answers to hold them to."""
