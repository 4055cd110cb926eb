"""A model's records in pages, with their names and courses."""
