"""The analyses behind `show`, `diff`, `check`, `--why` and `--explain`. `display.reports` prints them."""
