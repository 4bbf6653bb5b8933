"""Model folders: finding them and telling what they hold, without importing torch."""
