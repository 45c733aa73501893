"""The page that an audit writes."""
