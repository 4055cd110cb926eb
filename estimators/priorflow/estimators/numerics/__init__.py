"""These special functions keep their digits from tiny counts to huge ones."""
