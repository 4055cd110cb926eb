"""A monitor watches the events of a model, keeps state of its own, and raises alerts."""
