"""Reports, tracebacks and prompts as typed values."""
