"""Models wherever they are stored: finding one, saving one, and scoring with one."""
