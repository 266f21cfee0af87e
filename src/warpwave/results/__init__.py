"""What has been measured: the user's store, the shipped tables, and the look-up over both."""
