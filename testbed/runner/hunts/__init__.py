"""Cells that try many sequences: of generated calls, or of a plan's operations. One driver shares them out."""
