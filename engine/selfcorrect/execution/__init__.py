"""Running checks in a sandbox: the layer that both the validator and the languages build on.

`sandbox_manager` owns the sandbox, and `check` defines what a check is. `driver_client` starts the scripts in
`drivers`, which run inside the sandbox. The other modules build jobs and turn their output into results.
"""
