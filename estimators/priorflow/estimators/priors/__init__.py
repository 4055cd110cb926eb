"""These modules learn a prior from data, or shrink an estimate towards a baseline."""
