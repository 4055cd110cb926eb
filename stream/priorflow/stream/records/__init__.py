"""The published records: their fields, and how columns of numbers become their JSON."""
