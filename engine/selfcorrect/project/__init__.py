"""Reading and writing the user's folder."""
