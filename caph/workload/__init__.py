"""The cloud controller manager, which works inside a workload cluster.

The controllers in `nodes`, `routes` and `services` share a `context`. For `caph run`, `embedded` keeps a
`connection` to each cluster; for `caph ccm`, `standalone` serves the one that it runs in.
"""
