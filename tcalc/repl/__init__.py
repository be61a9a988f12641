"""The REPL: a runner that takes lines and prints, and the line editor in front of it."""
