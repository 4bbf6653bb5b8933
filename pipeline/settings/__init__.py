"""Every setting, declared once: its flag, YAML key, help text and Python argument all come from here."""
