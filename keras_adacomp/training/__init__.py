"""The optimizer, its callbacks, and the pure rules that they run inside the compiled step."""
