"""One file for each Hub task: how rows become tensors, how the graphs answer, and the measure."""
