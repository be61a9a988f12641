"""Making, viewing, joining and indexing tensors."""
