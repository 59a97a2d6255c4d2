"""Step 3: clean each graph into the fp32 file, and find the exact passes that hold for it."""
