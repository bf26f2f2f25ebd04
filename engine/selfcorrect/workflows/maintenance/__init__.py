"""The work behind the commands `init`, `doctor` and `clean`."""
