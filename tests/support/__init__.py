"""Servers, embedders and helpers that the tests share."""
