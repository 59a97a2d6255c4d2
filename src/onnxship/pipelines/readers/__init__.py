"""The readers that several tasks share. One that serves a single task lies in the file of that task."""
