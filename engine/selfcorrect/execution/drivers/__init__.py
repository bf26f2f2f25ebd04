"""Scripts that run inside the sandbox, on Python 3.9 and later. They import only each other, its library and pytest."""
