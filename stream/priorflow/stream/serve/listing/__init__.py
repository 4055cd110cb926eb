"""This package lists a model's records in pages, and keeps the recent course of each rate."""
