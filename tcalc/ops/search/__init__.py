"""Finding, picking and counting elements."""
