"""Matching impressions with rewards. Both go to the shard of their id, which sends on evidence."""
