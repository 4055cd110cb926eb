"""This package has what all our HTTP servers need: a port, limits, the token check and probes."""
