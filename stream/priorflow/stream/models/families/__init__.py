"""A family keeps the evidence of one kind of likelihood, and summarises its posterior."""
