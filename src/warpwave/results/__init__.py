"""What has been measured: the user's store, the shipped tables, and the lookup over both."""
