"""From labelled splits to a checkpoint."""
