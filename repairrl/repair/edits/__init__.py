"""What a repair may change in a formula."""
