"""The line editor: prompt, completion and toolbar."""
