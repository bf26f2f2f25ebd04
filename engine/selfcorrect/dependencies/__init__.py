"""Dependency handling that all languages share: manifest entries, environment requests and package indexes."""
