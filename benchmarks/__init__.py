"""Measurements of priorflow, and of what a team would write without it."""
