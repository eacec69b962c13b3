"""Agents and histories, in and out."""
