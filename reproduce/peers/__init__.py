"""cfx beside what a user would install in its place. `make bench-peers` installs those."""
