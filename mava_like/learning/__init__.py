"""Networks, distributions, returns and losses that systems share."""
