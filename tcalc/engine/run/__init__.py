"""Running the stages of a plan, tile by tile."""
