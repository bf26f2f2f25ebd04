"""Measurements of the product from outside. Nothing here downloads a project."""
