"""Each workload as each library is best asked to do it: one module per environment."""
