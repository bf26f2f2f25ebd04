"""Settings: their schema, and loading them from flags, variables and files. Also the user's prompt templates."""
