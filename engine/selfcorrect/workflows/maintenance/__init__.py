"""Setting up and tidying up: `init`, `doctor` and `clean`."""
