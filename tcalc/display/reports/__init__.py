"""What each command prints, in a module of its name."""
