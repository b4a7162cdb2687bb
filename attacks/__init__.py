"""Turns releases into guesses: features and attackers."""
