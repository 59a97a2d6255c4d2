"""Finding a checkpoint's files and refusing the ones that cannot give a right model."""
