"""These modules compare a bandit's arms, split its traffic, name a winner and evaluate policies."""
