"""Reading and writing the user's project folder, its git repository and the credentials in it."""
