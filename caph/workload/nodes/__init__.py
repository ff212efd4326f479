"""Nodes: which server each is, its labels and addresses, and its serving certificate."""
