"""What is installed beside warpwave, and the commands that add to it or mend it."""
