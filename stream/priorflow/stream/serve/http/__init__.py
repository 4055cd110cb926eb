"""What any of our HTTP servers needs: a port, limits, the token check and probes."""
