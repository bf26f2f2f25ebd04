"""Scripts that run inside the sandbox. They import only each other, the standard library and pytest."""
