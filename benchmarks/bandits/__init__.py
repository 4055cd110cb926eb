"""Seeded simulations of bandits: python -m benchmarks.bandits"""
