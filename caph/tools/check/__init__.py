"""`caph check -f`.

Each check raises what it finds, as the controllers' code that it calls does: a `Waiting` is an error, and a
`Caution` a warning. Hetzner is only read, and a write stops a check without a finding.
"""
