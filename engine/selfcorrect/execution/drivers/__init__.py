"""Scripts that run inside the sandbox, on the project's Python, which may be as old as 3.9.

They may import only the standard library, pytest, and each other in the form `from .module import name`, which is how
`driver_client` finds the files to send. A driver is a module with `main(args)`, which `launch` calls.

The drivers of checks are `run_pytest`, `run_examples`, `run_server`, `run_test_command` and `import_modules`. The edit
search has the drivers `pytest_mutants` and `example_mutants`, which use `mutants`, `code_patches`, `forks`,
`module_state`, `differential` and `calls`. `run_calls` compares passing drafts, and `run_command` runs the commands of
a model with tools.
"""
