"""Lists the names that programs can see. `interface.json` has those that the release's manual shows."""

import re


def flags(help_text):
    """Return the flags that a command's help offers, without those that a description only mentions."""
    entries = re.findall(r"^  (--\S+(?: / --\S+)?)", help_text, re.MULTILINE)
    return {flag for entry in entries for flag in entry.split(" / ")}


def commands(help_text):
    return set(re.findall(r"^  (\S+)", help_text.partition("Commands:")[2], re.MULTILINE))


def json_keys(value, prefix=""):
    if isinstance(value, list):
        return {key for item in value for key in json_keys(item, prefix)}
    if not isinstance(value, dict):
        return set()
    inner = {key for name, item in value.items() for key in json_keys(item, f"{prefix}{name}.")}
    return {prefix + name for name in value} | inner
