"""Routes for the Nodes' pod ranges."""
