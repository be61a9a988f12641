"""Values as text, in each output format."""
