"""Beta and Dirichlet posteriors that work with river."""
