"""This package lists a model's records and incidents in pages, and keeps each rate's course."""
