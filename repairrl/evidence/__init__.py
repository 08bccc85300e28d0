"""The steps seen, as repairs learn from them."""
