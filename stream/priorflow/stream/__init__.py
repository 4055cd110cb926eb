"""The streaming service: events in, posteriors out."""
