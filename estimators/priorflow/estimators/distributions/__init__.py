"""These modules hold the conjugate updates and summaries, for one posterior and for many keys."""
