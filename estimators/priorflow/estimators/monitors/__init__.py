"""Monitors watch streams of outcomes for change points and crossed thresholds."""
