"""Made-up traffic with known rates, and the models that learn them."""
