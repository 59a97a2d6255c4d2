"""One reader a format. Each gives rows one at a time, and refuses what it could only guess at."""
