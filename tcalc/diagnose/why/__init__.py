"""`--why`: where a NaN or inf came from."""
