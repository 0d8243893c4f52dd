"""Pixels: one decoder, one encoder and one resizer."""
