"""From PyTorch modules to fp32 graphs. Only this package and the task types touch torch."""
