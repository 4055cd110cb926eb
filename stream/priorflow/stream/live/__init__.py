"""The published posteriors inside an application: looking one up, and choosing an arm."""
