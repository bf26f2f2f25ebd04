"""Access to GitHub: credentials, the REST client, a local mirror of a repository, and HTTP with retries."""
