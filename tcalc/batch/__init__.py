"""One program over many files or keys: matching patterns, pairing the matches, and running the items."""
