"""Who is trusted: the authority that a secret yields, and the tokens that it signs."""
