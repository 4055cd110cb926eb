"""This benchmark scores predictions on real streams, beside Vowpal Wabbit and river."""
