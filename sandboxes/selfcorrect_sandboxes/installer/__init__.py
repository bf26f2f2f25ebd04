"""The program that runs an install's steps, inside its sandbox. It may use only the standard library."""
