"""From directions that are roughly right to directions at the noise floor."""
