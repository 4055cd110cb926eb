"""This package holds the published posteriors inside an application, for look-ups and choices."""
