"""Step 7: the upload, the comparison with the live release, holds and rollback."""
