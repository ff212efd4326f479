"""The switch from Go CAPH: what blocks it, its preview, and the switch itself."""
