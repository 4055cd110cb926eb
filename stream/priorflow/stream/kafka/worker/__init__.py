"""A worker: it reads its partitions, commits, and starts again after any error."""
