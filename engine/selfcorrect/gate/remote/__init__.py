"""The gate for a pull request on GitHub, and the means of talking to a service that may fail at any moment."""
