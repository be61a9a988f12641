"""The bridge from PyTorch. It is imported only once tcalc is handed something of PyTorch's."""
