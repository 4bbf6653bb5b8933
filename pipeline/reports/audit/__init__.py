"""Draw an audit, read it back once a person has checked it, and estimate how right the tags are."""
