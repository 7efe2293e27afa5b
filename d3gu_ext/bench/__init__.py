"""Pools to time the samplers on."""
