"""How numbers are stored: their bits, the narrow float formats, and the limits of each dtype."""
