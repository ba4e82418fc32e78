"""From users' files to labelled splits."""
