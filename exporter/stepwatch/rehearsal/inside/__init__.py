"""What runs in the rehearsed command's own interpreters: Python 3.9 or newer, with no package but its own."""
