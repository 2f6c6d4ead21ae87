"""Towers: the networks that make vectors of a picture, which then stand in for embeddings.

`tower.py` has what they share, and each family has a file. Nothing here is imported for text.
"""
